# A forecaster from the encoder that patchtst_masked trained. For your own series: --data.path FILE
model:
  class_path: tsformer.forecasting.ForecastTask
  init_args:
    network:
      class_path: tsformer.forecasting.load_network
      init_args: {path: runs/patchtst_masked/encoder.ckpt}
    optimization: {lr: 3.0e-4}
data:
  class_path: tsformer.forecasting.SeriesData
  init_args: {path: "sample:co2", windows_per_epoch: 8192, batch_size: 64}
trainer:
  default_root_dir: runs/patchtst_masked_finetune
  max_epochs: 10
  gradient_clip_val: 1.0
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val_loss}
