# German to English on Multi30k (Elliott et al., 2016): train.de, train.en and likewise val and test, in multi30k/.
model:
  class_path: tsformer.text.TranslationTask
  init_args:
    network:
      class_path: tsformer.text.EncoderDecoder
      init_args: {tokens: 6000, longest: 80, width: 256, depth: 3, hidden: 512, positions: sinusoidal, input_scale: 16, dropout: 0.2}
    label_smoothing: 0.1
    optimization: {optimizer: muon, lr: 2.5e-3, betas: [0.9, 0.98], schedule: noam, warmup: 300, weight_decay: 0.1}
data:
  class_path: tsformer.text.ParallelText
  init_args: {source: "multi30k/{split}.de", target: "multi30k/{split}.en", batch_size: 192}
trainer:
  default_root_dir: runs/translation_multi30k
  max_epochs: 12
  check_val_every_n_epoch: 3
  gradient_clip_val: 1.0
  callbacks:
    - class_path: tsformer_core.training.EMA
      init_args: {decay: 0.995}
