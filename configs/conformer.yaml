# A small Conformer with a CTC head, from scratch, on sequences of synthetic tones.
# For your own speech: --data.path FILE, a table with the columns path and text. For sentences, set concatenate to 0.
model:
  class_path: tsformer.audio.SpeechRecognitionTask
  init_args:
    network:
      class_path: tsformer.audio.CTCModel
      init_args:
        encoder:
          class_path: tsformer.audio.Conformer
          init_args: {width: 96, depth: 3, hidden: 192, kernel_size: 15, mel_bins: 40, max_seconds: 4}
    optimization: {optimizer: muon, lr: 3.0e-3, warmup: 0.1}
data:
  class_path: tsformer.audio.SpeechData
  init_args: {path: "sample:tones", concatenate: 4, batch_size: 16}
trainer:
  default_root_dir: runs/conformer
  max_epochs: 40
  gradient_clip_val: 1.0
