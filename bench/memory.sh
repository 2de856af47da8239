#!/usr/bin/env bash
# Counts the bytes that a GPT's training step holds, on CPU devices and on simulated GPUs, and
# checks the formula of docs/memory.md against them. It needs no GPU; see --help.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

driver=(python3 -B "$root/bench/memory.py")
ensure_packages python3
if (($#)); then exec "${driver[@]}" "$@"; fi  # It has no options but --help.
have_toolkit || die "the simulated GPUs need the CUDA toolkit, cuDNN and NCCL, but no driver"
ensure_packages g++ cmake make doctest-dev libcli11-dev libboost-context-dev
configure default -DLOCKSTEP_SIM_TESTS=ON -DLOCKSTEP_CUDA=AUTO
build default memory_cpu memory_simulated || die "the programs did not build; see the lines above"
exec "${driver[@]}" --cpu "$root/build/default/tests/docs/memory_cpu" \
  --simulated "$root/build/default/tests/docs/memory_simulated"
