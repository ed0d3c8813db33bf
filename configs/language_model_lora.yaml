# LoRA on a pretrained decoder, which is downloaded. For your own text: --data.path FILE
model:
  class_path: tsformer.text.LanguageModelTask
  init_args:
    network:
      class_path: tsformer.text.pretrained
      init_args: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
    tuning: tsformer_core.tuning.LoRA
    optimization: {lr: 5.0e-4, warmup: 0.1}
data:
  class_path: tsformer.text.PlainText
  init_args: {path: "sample:sentences", length: 128, batch_size: 4}
trainer:
  default_root_dir: runs/language_model_lora
  max_epochs: 1
  gradient_clip_val: 1.0
