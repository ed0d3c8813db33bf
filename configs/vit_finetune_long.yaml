# Pretrained ViT-S/16, fine-tuned for the best accuracy. For your own images: --data.path DIRECTORY
model:
  class_path: tsformer_vision.ClassificationTask
  init_args:
    network:
      class_path: tsformer_vision.pretrained
      init_args: {name: vit_small_patch16_224.augreg_in21k_ft_in1k, drop_path: 0.1}
    tuning:
      class_path: tsformer_core.tuning.Freeze
      init_args: {share: 0.17}
    optimization: {lr: 1.0e-4, warmup: 0.1, layer_decay: 0.85, head_lr_scale: 20}
data:
  class_path: tsformer_vision.ImageData
  init_args:
    path: sample:shapes
    train_size: 192
    image_size: 256
    batch_size: 32
    augmentation: {min_area: 0.3, jitter: 0.3}
trainer:
  default_root_dir: runs/vit_finetune_long
  max_epochs: 6
  gradient_clip_val: 1.0
