# Point Transformer, classifying each point. For your own files: --data.path DIRECTORY
model:
  class_path: tsformer_vision.PointCloudTask
  init_args:
    network:
      class_path: tsformer_vision.PointTransformer
      init_args: {segmentation: true}
    optimization: {lr: 4.0e-3, weight_decay: 0.1, schedule: linear, optimizer: muon}
data:
  class_path: tsformer_vision.PointCloudData
  init_args: {path: "sample:solid-pairs", segmentation: true, num_points: 512, batch_size: 8}
trainer:
  default_root_dir: runs/point_transformer_segmentation
  max_epochs: 20
  gradient_clip_val: 1.0
