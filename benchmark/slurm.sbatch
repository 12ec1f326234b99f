#!/usr/bin/env bash
# One array task of `sweep.sh --slurm`. Add your cluster's options here, or pass them with --sbatch.
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
here=$1 list=$2 first_task=$3 runs=$4
# shellcheck source=benchmark/_sweep/runs.sh
source "$here/_sweep/runs.sh"

# Slurm requeues a preempted job, but not one that runs out of time. USR1 announces that.
trap 'scontrol requeue "$slurm_task"; stop_runs' USR1

first=$(((first_task + SLURM_ARRAY_TASK_ID) * runs + 1))
last=$((first + runs - 1))
run_lines "$list" "$first" "$last" "$runs"
sed -n "$first,${last}p" "$list" | while IFS= read -r line; do
  inspect_run "$line"
  [[ $state == finished || $state == running ]] || exit 1 # running: in another job
done
