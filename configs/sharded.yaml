# FSDP2, for a model whose training does not fit on one GPU. It goes after another recipe:
#   lightning fit --config language_model_lora --config sharded
model:
  init_args:
    gradient_checkpointing: true
trainer:
  strategy: fsdp
