# PatchTST on ETTh1 at horizon 96, under the standard split, starting from a ridge regression.
# ETTh1.csv is at https://github.com/zhouhaoyi/ETDataset (Zhou et al., 2021; CC BY-ND 4.0).
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.PatchTST
      init_args: {context: 336, horizon: 96, linear_skip: true, quantiles: []}
    point_loss: mae
    optimization: {lr: 1.0e-3, weight_decay: 0.05}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args: {path: ETTh1.csv, steps: 14400, val: 2880, test: 2880, batch_size: 256}
trainer:
  default_root_dir: runs/patchtst_etth1
  max_epochs: 3
  precision: 32-true
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val_mse}
