# Point Transformer, classifying point clouds. For your own class directories: --data.path DIRECTORY
model:
  class_path: tsformer_vision.PointCloudTask
  init_args:
    network:
      class_path: tsformer_vision.PointTransformer
    optimization: {lr: 4.0e-3, weight_decay: 0.1, schedule: linear, optimizer: muon}
data:
  class_path: tsformer_vision.PointCloudData
  init_args: {path: "sample:solids", num_points: 256, batch_size: 16}
trainer:
  default_root_dir: runs/point_transformer
  max_epochs: 40
  gradient_clip_val: 1.0
