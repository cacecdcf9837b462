#!/usr/bin/env bash
# slurm_run.sh PARTITION JOB_NAME TOOL [ARGUMENTS]: starts one task per GPU.
set -eu
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
read -ra extra <<<"${SRUN_ARGS:-}"
exec srun --partition="$1" --job-name="$2" --gres="gpu:$per_node" --ntasks="$gpus" \
    --ntasks-per-node="$per_node" --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 \
    ${extra[@]+"${extra[@]}"} python -u "$(dirname "$0")/$3" "${@:4}" --launcher slurm
