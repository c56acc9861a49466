#!/usr/bin/env bash
# sbatch scripts/slurm.sbatch --data_path DATA --model_path RUN [flags of train]
# One torchrun to a node. Two minutes before the time limit the run saves, and the job requeues itself to go on.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# From Slurm 22.05, srun does not always inherit --cpus-per-task, and would leave each node's ranks one core.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun --nnodes "$SLURM_NNODES" \
  --nproc_per_node gpu --max_restarts 3 \
  --rdzv_backend c10d --rdzv_endpoint "$head:29400" --rdzv_id "$SLURM_JOB_ID" \
  -m gns_kan.train --mode train "$@" &
trap 'scancel --signal=TERM "$SLURM_JOB_ID.0"; wait; scontrol requeue "$SLURM_JOB_ID"' USR1
wait $!
