# Two machines of eight GPUs, which share a file system. It goes after another recipe. On each, with NODE 0 or 1:
#   torchrun --nnodes 2 --node-rank NODE --nproc-per-node 8 --master-addr FIRST_MACHINE \
#     -m tsformer fit --config deit_imagenet --config two_nodes
trainer:
  strategy: ddp
  num_nodes: 2
  devices: 8
