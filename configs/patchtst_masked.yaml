# PatchTST's self-supervised pretraining. Then run patchtst_masked_finetune. For your own series: --data.path FILE
model:
  class_path: tsformer.forecasting.MaskedPatchTask
  init_args:
    network:
      class_path: tsformer.forecasting.PatchTST
      init_args: {context: 144, horizon: 26, patch: 12, stride: 12, width: 64, dropout: 0.1, norm: layer, pre_norm: true}
    optimization: {optimizer: muon, lr: 3.0e-3}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args: {path: "sample:co2", windows_per_epoch: 8192, batch_size: 64}
trainer:
  default_root_dir: runs/patchtst_masked
  max_epochs: 30
  gradient_clip_val: 1.0
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {dirpath: runs/patchtst_masked, filename: encoder, enable_version_counter: false}
