# The Transformer of "Attention Is All You Need", at a small size, on synthetic sentences.
# For your own: --data.source FILE --data.target FILE
model:
  class_path: tsformer.text.TranslationTask
  init_args:
    network:
      class_path: tsformer.text.EncoderDecoder
      init_args:
        {longest: 64, width: 64, depth: 2, feed_forward: relu, positions: sinusoidal, pre_norm: false, input_scale: 8}
    label_smoothing: 0.1
    optimization: {lr: 3.0e-3, betas: [0.9, 0.98], schedule: noam, warmup: 50, weight_decay: 0}
data:
  class_path: tsformer.text.ParallelText
  init_args: {source: "sample:sentences", target: "sample:sentences", batch_size: 32}
trainer:
  default_root_dir: runs/translation
  max_epochs: 6
