# ViT-Ti learns from a larger classifier: --model.teacher CKPT --data.path DIRECTORY
model:
  class_path: tsformer_vision.DistillationTask
  init_args:
    network:
      class_path: tsformer_vision.pretrained
      init_args: {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
    teacher: teacher.ckpt
    optimization: {lr: 2.0e-4, warmup: 0.1, layer_decay: 0.85, head_lr_scale: 20}
data:
  class_path: tsformer_vision.ImageData
  init_args: {path: images, image_size: 224, train_size: 160, batch_size: 32}
trainer:
  default_root_dir: runs/vit_distil
  max_epochs: 5
  gradient_clip_val: 1.0
