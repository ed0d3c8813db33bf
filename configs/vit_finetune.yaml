# Pretrained ViT-S/16, fine-tuned quickly. For your own images: --data.path DIRECTORY
model:
  class_path: tsformer_vision.ClassificationTask
  init_args:
    network:
      class_path: tsformer_vision.pretrained
      init_args: {name: vit_small_patch16_224.augreg_in21k_ft_in1k}
    tuning:  # or LoRA, Adapters, Prefix or Probe
      class_path: tsformer_core.tuning.Freeze
    optimization: {lr: 1.3e-4, warmup: 0.1, layer_decay: 0.85, head_lr_scale: 20}
data:
  class_path: tsformer_vision.ImageData
  init_args: {path: "sample:shapes", train_size: 160, image_size: 224, batch_size: 32}
trainer:
  default_root_dir: runs/vit_finetune
  max_epochs: 3
  gradient_clip_val: 1.0
