# A small encoder that fills in hidden tokens, on synthetic sentences. For your own: --data.path FILE
model:
  class_path: tsformer.text.MaskedLanguageTask
  init_args:
    network:
      class_path: tsformer.text.Encoder
      init_args: {longest: 128, width: 64, depth: 2}
    tokenizer: wordpiece
    optimization: {lr: 3.0e-3}
data:
  class_path: tsformer.text.PlainText
  init_args: {path: "sample:sentences", length: 32, batch_size: 32}
trainer:
  default_root_dir: runs/masked_language_model
  max_epochs: 12
  gradient_clip_val: 1.0
