# The small Restormer that `finetune` trains, as a denoiser. Without init_args, the network has the paper's size.
# For your own images: --data.path DIRECTORY, and for input/ and target/ pairs also --data.noise null
model:
  class_path: tsformer_vision.RestorationTask
  init_args:
    network:
      class_path: tsformer_vision.Restormer
      init_args: {embed_dim: 16, depths: [1, 2, 2], num_heads: [1, 2, 4], refinement_depth: 0, mlp_ratio: 2}
    optimization:
      {lr: 4.0e-3, weight_decay: 0.01, betas: [0.9, 0.99], schedule: linear, warmup: 0.02, head_lr_scale: 0.25, optimizer: muon}
data:
  class_path: tsformer_vision.RestorationData
  init_args: {path: "sample:shapes", noise: 25, patch_size: 48, batch_size: 4}
trainer:
  default_root_dir: runs/restormer
  max_epochs: 15
  gradient_clip_val: 1.0
