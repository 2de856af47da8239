#!/usr/bin/env bash
# Counts the bytes of GPU memory that a step moves, beside PyTorch's. It needs no GPU; see --help,
# and docs/performance.md for the rule.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

driver=(python3 -B "$root/bench/traffic.py")
ensure_packages python3
for option; do
  if [[ $option == -h || $option == --help ]]; then exec "${driver[@]}" --help; fi
done
# A wrong option is refused before the wait for the build.
"${driver[@]}" "$@"
have_toolkit || die "the simulated GPUs need the CUDA toolkit, cuDNN and NCCL, but no driver"
ensure_packages g++ cmake make doctest-dev libcli11-dev libboost-context-dev
configure default -DLOCKSTEP_SIM_TESTS=ON -DLOCKSTEP_CUDA=AUTO
build default sim_traffic || die "sim_traffic did not build; see the lines above"
exec "${driver[@]}" --program "$root/build/default/tests/sim/sim_traffic" "$@"
