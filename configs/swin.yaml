# A small Swin from scratch, on shapes that are drawn when it runs. For your own images: --data.path DIRECTORY
model:
  class_path: tsformer_vision.ClassificationTask
  init_args:
    network:
      class_path: tsformer_vision.Swin
      init_args: {image_size: 32, patch: 4, width: 48, depths: [2, 2], heads: [2, 4], window: 4}
    optimization: {optimizer: muon, lr: 2.0e-3, warmup: 0.1}
data:
  class_path: tsformer_vision.ImageData
  init_args:
    path: sample:shapes
    batch_size: 64
    augmentation: {min_area: 0.8}
trainer:
  default_root_dir: runs/swin
  max_epochs: 12
  gradient_clip_val: 1.0
