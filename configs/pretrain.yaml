# Pretrains the network that ships with tsformer, on synthetic series alone, in about an hour on one CPU core.
# A GPU samples the series itself. There, remove the network's sizes (7.6M parameters), and raise batch_size to 768.
# To resume, add --ckpt_path runs/pretrain/version_0/checkpoints/last.ckpt.
model:
  class_path: tsformer.forecasting.PretrainingTask
  init_args:
    network:
      class_path: tsformer.forecasting.CalendarPatchTST
      init_args: {embed_dim: 128, step_dim: 64, encoder_depth: 2, decoder_depth: 3}
    optimization:
      optimizer: muon
      lr: 2.5e-3
      head_lr_scale: 0.4
      weight_decay: 0.05
      betas: [0.9, 0.98]
      schedule: linear
      warmup: 0.01
      hold: 0.2
data:
  class_path: tsformer.forecasting.SyntheticData
  init_args: {batch_size: 36, batches: 1750, validation_batches: 12, repeats: 2, seed: 1}
trainer:
  default_root_dir: runs/pretrain
  max_epochs: 4
  gradient_clip_val: 0.5
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {filename: last, enable_version_counter: false}
