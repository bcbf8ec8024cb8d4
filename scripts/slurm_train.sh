#!/usr/bin/env bash
# Train one arm on several nodes. Submit it from a checkout, with the recipe's flags as its arguments:
#
#   sbatch scripts/slurm_train.sh --config recipes/olmo3-32b.yaml --output_dir runs/edited \
#     --dataset dolci.parquet --edits dolci.edits.jsonl --arm edited
#
# Every node must see the checkout. A job that is requeued resumes from its last checkpoint.
#SBATCH --job-name=vea-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

export FIRST_NODE DEVICES=$((SLURM_NNODES * SLURM_GPUS_ON_NODE))
FIRST_NODE=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# In single quotes, since each node has its own SLURM_NODEID.
# shellcheck disable=SC2016
srun --kill-on-bad-exit bash -c 'exec accelerate launch --config_file recipes/accelerate/multi_node.yaml \
  --num_machines "$SLURM_NNODES" --num_processes "$DEVICES" --machine_rank "$SLURM_NODEID" \
  --main_process_ip "$FIRST_NODE" --main_process_port "${PORT:-29500}" \
  recipes/lora_sft.py --encoded_cache runs/encoded --world_size "$DEVICES" "$@"' launch "$@"
