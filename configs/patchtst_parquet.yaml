# PatchTST on a table that is larger than memory: a Parquet file, or a directory of them, with unique_id, ds and y.
# Other columns go in --data.read, as in "{id: [store, item], time: date, target: sales}".
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.PatchTST
      init_args: {context: 336, horizon: 48, width: 128, heads: 8, hidden: 256, dropout: 0.1, norm: layer}
    optimization: {lr: 5.0e-4}
data:
  class_path: tsformer.forecasting.ParquetSeries
  init_args: {path: series.parquet, val: 48, test: 48, batch_size: 256, windows_per_epoch: 256000}
trainer:
  default_root_dir: runs/patchtst_parquet
  max_epochs: 10
  gradient_clip_val: 1.0
