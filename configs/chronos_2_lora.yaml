# LoRA on Chronos-2, which is downloaded (480 MB). For your own series: --data.path FILE --data.horizon H
# Covariates go in --data.read, as in "{target: sales, future: [price]}".
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.chronos_2
    tuning:
      class_path: tsformer_core.tuning.LoRA
      init_args: {layers: [query, key, value, out]}
    optimization: {lr: 1.0e-4, warmup: 0.1}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args: {path: "sample:co2", horizon: 26, context: 512, batch_size: 16, windows_per_epoch: 1600}
trainer:
  default_root_dir: runs/chronos_2_lora
  max_epochs: 1
  limit_val_batches: 20
  gradient_clip_val: 1.0
