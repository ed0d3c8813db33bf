# Deformable DETR on a frozen DINOv2, as `finetune` trains it. For your own boxes: --data.path DIRECTORY
model:
  class_path: tsformer_vision.DetectionTask
  init_args:
    network:
      class_path: tsformer_vision.DeformableDETR
      init_args:
        backbone:
          class_path: tsformer_vision.pretrained
          init_args: {name: vit_small_patch14_dinov2.lvd142m}
    freeze_backbone: true
    optimization: {lr: 2.0e-3, weight_decay: 0.1, schedule: linear, optimizer: muon}
data:
  class_path: tsformer_vision.DetectionData
  init_args: {path: "sample:scenes", num_views: 3, batch_size: 4}
trainer:
  default_root_dir: runs/deformable_detr
  max_epochs: 20
  check_val_every_n_epoch: 4
  gradient_clip_val: 1.0
