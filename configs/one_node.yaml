# Every GPU of this machine. It goes after another recipe:
#   lightning fit --config deit_imagenet --config one_node
trainer:
  strategy: ddp
  devices: auto
