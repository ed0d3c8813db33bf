# A small AST from scratch, on synthetic tones. For your own recordings: --data.path DIRECTORY
# For a pretrained encoder, at a rate of 2e-4 with adamw: class_path tsformer.audio.pretrained, name openai/whisper-base.
model:
  class_path: tsformer.audio.AudioClassificationTask
  init_args:
    network:
      class_path: tsformer.audio.AudioClassifier
      init_args:
        encoder:
          class_path: tsformer.audio.AST
          init_args: {width: 96, depth: 3, heads: 3, mel_bins: 64}
    optimization: {optimizer: muon, lr: 2.0e-3, warmup: 0.1}
data:
  class_path: tsformer.audio.AudioData
  init_args: {path: "sample:tones", batch_size: 16}
trainer:
  default_root_dir: runs/ast
  max_epochs: 15
  gradient_clip_val: 1.0
