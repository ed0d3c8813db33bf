# A small ViT from scratch, on shapes that are drawn when it runs. For your own images: --data.path DIRECTORY
model:
  class_path: tsformer_vision.ClassificationTask
  init_args:
    network:
      class_path: tsformer_vision.ViT
      init_args: {image_size: 32, patch: 8, width: 96, depth: 4, heads: 3}
    optimization: {optimizer: muon, lr: 2.0e-3, warmup: 0.1}
data:
  class_path: tsformer_vision.ImageData
  init_args:
    path: sample:shapes
    batch_size: 64
    augmentation: {min_area: 0.8}
trainer:
  default_root_dir: runs/vit
  max_epochs: 12
  gradient_clip_val: 1.0
