#!/bin/bash
# sbatch slurm.sbatch --config deit_imagenet --data.path FOLDER
# Five minutes before the time is up, the run is saved. Submit it again with the --ckpt_path that it prints.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300

srun lightning fit "$@" --trainer.strategy ddp --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
