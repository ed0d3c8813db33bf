# The run in resume.ckpt: version 0.1.0 was sent SIGTERM in step 6 of 8. final.pt holds the weights of the same run, uninterrupted.
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.PatchTST
      init_args: {context: 16, horizon: 2, patch: 8, width: 4, depth: 1, heads: 1, hidden: 4, dropout: 0, norm: layer, linear_skip: false}
    optimization: {lr: 1.0e-2, layer_decay: 0.5, head_lr_scale: 2}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args: {path: "sample:co2", windows_per_epoch: 32, batch_size: 8}
trainer:
  accelerator: cpu
  precision: 32-true
  max_epochs: 2
  limit_val_batches: 1
  callbacks: [tsformer_core.training.EMA]
