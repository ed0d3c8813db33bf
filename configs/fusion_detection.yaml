# Deformable DETR on two small Swins with cross-modal attention, from scratch, on synthetic pairs in which one image is only noise.
# For your own boxes: --data.path DIRECTORY, with images under visible/ and infrared/. Then use tsformer_vision.pretrained backbones.
model:
  class_path: tsformer.multimodal.PairDetectionTask
  init_args:
    network:
      class_path: tsformer_vision.DeformableDETR
      init_args:
        backbone:
          class_path: tsformer.multimodal.FusedBackbone
          init_args:
            first: &encoder
              class_path: tsformer_vision.Swin
              init_args: {image_size: 64, width: 32, depths: [1, 1], heads: [1, 2], window: 4}
            second: *encoder
            width: 64
        embed_dim: 64
        encoder_depth: 1
        decoder_depth: 2
        num_heads: 2
        intermediate_size: 128
        num_queries: 10
    backbone_lr_scale: 1.0
    optimization: {lr: 2.0e-3, schedule: linear, optimizer: muon}
data:
  class_path: tsformer.multimodal.PairedScenes
  init_args: {path: "sample:paired-scenes", image_size: [64, 96], batch_size: 8}
trainer:
  default_root_dir: runs/fusion_detection
  max_epochs: 30
  gradient_clip_val: 1.0
