# DeiT-S (Touvron et al., 2021), without its repeated augmentation, on ImageNet from scratch, from tar shards: --data.path DIRECTORY
# The settings are the paper's. The recipe is tested at a small size, and has not been run in full.
model:
  class_path: tsformer_vision.ClassificationTask
  init_args:
    network:
      class_path: tsformer_vision.ViT
      init_args: {drop_path: 0.1}
    optimization: {lr: 1.0e-3, weight_decay: 0.05, warmup: 0.017}
data:
  class_path: tsformer_vision.ShardedImages
  init_args:
    path: imagenet
    batch_size: 1024
    workers: 10
    crop_mode: center
    augmentation: {min_area: 0.08, stretch: 0.29, flip: true, jitter: 0, rand_augment: 9, erase: 0.25, mixup: 0.8, cutmix: 1.0}
trainer:
  default_root_dir: runs/deit_imagenet
  max_epochs: 300
