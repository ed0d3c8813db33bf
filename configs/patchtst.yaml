# PatchTST on weekly CO2 at Mauna Loa (Keeling and Whorf, Scripps Institution of Oceanography; public domain).
# For your own series: --data.path FILE
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.PatchTST
      init_args: {context: 104, horizon: 26, quantiles: [0.1, 0.5, 0.9]}
    optimization: {lr: 1.0e-3}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args:
    path: sample:co2
    windows_per_epoch: 8192
    batch_size: 64
trainer:
  default_root_dir: runs/patchtst
  max_epochs: 20
  precision: 32-true  # at width 16 there is nothing for bf16 to gain
  gradient_clip_val: 1.0
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val_loss}
