#!/usr/bin/env bash
# usage: two_ranks.sh PROGRAM values|deadline|host_time [simulated]
#
# Runs two_ranks.cpp's two processes on the first GPU, and fails if either does.
set -euo pipefail
program=$1 check=$2 simulated=${3:-}

folder=$(mktemp -d)
# A rank whose peer has failed would only wait for its deadline.
trap 'jobs -pr | xargs -r kill -KILL 2>/dev/null || true; rm -rf -- "$folder"' EXIT

export NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo NCCL_DEBUG=${NCCL_DEBUG:-WARN}
if [[ $simulated ]]; then export LOCKSTEP_SIM_NETWORK=$folder LOCKSTEP_SIM_GPUS=2; fi

for rank in 0 1; do
  # NCCL refuses two ranks with the same host and bus address, and takes the host from this.
  settings=("NCCL_HOSTID=lockstep-rank-$rank")
  if [[ $simulated ]]; then settings+=("CUDA_VISIBLE_DEVICES=$rank"); fi
  env "${settings[@]}" "$program" "$check" "$rank" "$folder" &
  ranks+=($!)
done

# `wait -n` can miss a process that ended before the call, so each rank is asked by its id.
while ((${#ranks[@]})); do
  sleep 0.1
  for rank in "${!ranks[@]}"; do
    if kill -0 "${ranks[rank]}" 2>/dev/null; then continue; fi
    wait "${ranks[rank]}" || {
      echo "error: rank $rank ended with status $?" >&2
      exit 1
    }
    unset 'ranks[rank]'
  done
done
