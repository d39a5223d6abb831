#!/usr/bin/env bash
# One command on a Slurm allocation, from an environment in which geoswift is installed. See docs/clusters.md.
#   sbatch deploy/slurm.sh search link /scratch/graph --out /scratch/runs/graph --trials 200 --gpu
# A requeued job runs the same command, which resumes the run.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=08:00:00
#SBATCH --requeue
set -euo pipefail

# Other users can reach these nodes' ports. The token lives in this job's environment only.
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$((20000 + SLURM_JOB_ID % 10000))
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")

srun --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port="$port" --dashboard-host=127.0.0.1 &
until ray health-check --address="$head:$port" 2>/dev/null; do sleep 2; done
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$others" --ntasks="$others" --exclude="$head" "${start[@]}" --address="$head:$port" &
fi

# A request for more workers than there are nodes so far would be refused.
export RAY_ADDRESS="$head:$port"
python -c "
import time, ray
ray.init()
while len(ray.nodes()) < $SLURM_JOB_NUM_NODES:
    time.sleep(2)"
geoswift "$@"
