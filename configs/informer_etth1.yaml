# Informer on ETTh1 at horizon 96, under the standard protocol. For your own series: --data.path FILE --data.steps null
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.Informer
      init_args: {context: 96, horizon: 96, quantiles: []}
    point_loss: mae
    optimization: {lr: 2.0e-3}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args: {path: ETTh1.csv, steps: 14400, val: 2880, test: 2880, batch_size: 64, windows_per_epoch: 25600}
trainer:
  default_root_dir: runs/informer_etth1
  max_epochs: 4
  gradient_clip_val: 1.0
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val_mse}
