# LLaVA's second stage: the projector that llava_projector trained, and LoRA on the language model.
# To fine-tune SmolVLM instead: --model.network.name HuggingFaceTB/SmolVLM-256M-Instruct
model:
  class_path: tsformer.multimodal.VisionLanguageTask
  init_args:
    network:
      class_path: tsformer.multimodal.pretrained
      init_args: {name: runs/llava_projector/projector.ckpt}
    tuning:
      class_path: tsformer_core.tuning.LoRA
      init_args: {layers: [query, value]}
    optimization: {lr: 5.0e-4, warmup: 0.1}
data:
  class_path: tsformer.multimodal.VisualQuestions
  init_args: {path: "sample:questions", batch_size: 8, seed: 1}
trainer:
  default_root_dir: runs/llava_lora
  max_epochs: 1
  gradient_clip_val: 1.0
