# Two small ViTs with cross-modal attention, on synthetic pairs in which one image at random is only noise.
# For your own pairs: --data.path DIRECTORY, with class directories under visible/ and infrared/.
model:
  class_path: tsformer.multimodal.PairClassificationTask
  init_args:
    network:
      class_path: tsformer.multimodal.FusedBackbone
      init_args:
        first: &encoder
          class_path: tsformer_vision.ViT
          init_args: {image_size: 32, patch: 8, width: 64, depth: 2, heads: 2}
        second: *encoder
        width: 64
    optimization: {optimizer: muon, lr: 3.0e-3, warmup: 0.1}
data:
  class_path: tsformer.multimodal.PairedImages
  init_args: {path: "sample:pairs", image_size: 32, batch_size: 32}
trainer:
  default_root_dir: runs/fusion
  max_epochs: 12
  gradient_clip_val: 1.0
