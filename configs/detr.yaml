# DETR on an ImageNet ResNet-50, with the optimizer of the paper, which trains on COCO for 300 epochs.
# For your own boxes: --data.path DIRECTORY
model:
  class_path: tsformer_vision.DetectionTask
  init_args:
    network:
      class_path: tsformer_vision.DETR
      init_args:
        backbone:
          class_path: tsformer_vision.pretrained
          init_args: {name: resnet50.a1_in1k}
    optimization: {lr: 1.0e-4, weight_decay: 1.0e-4, hold: 0.66}
data:
  class_path: tsformer_vision.DetectionData
  init_args: {path: "sample:scenes", flip: true, batch_size: 16}
trainer:
  default_root_dir: runs/detr
  max_epochs: 300
  gradient_clip_val: 0.1
