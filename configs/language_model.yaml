# A small decoder that predicts the next token, on synthetic sentences. For your own: --data.path FILE
model:
  class_path: tsformer.text.LanguageModelTask
  init_args:
    network:
      class_path: tsformer.text.Decoder
      init_args: {longest: 128, width: 64, depth: 2, kv_heads: 2, feed_forward: swiglu, norm: rms, bias: false}
    optimization: {lr: 3.0e-3}
data:
  class_path: tsformer.text.PlainText
  init_args: {path: "sample:sentences", length: 64, batch_size: 16}
trainer:
  default_root_dir: runs/language_model
  max_epochs: 6
  gradient_clip_val: 1.0
