#!/usr/bin/env bash
# tests/run.sh mutants [WORD...]: plants faults in a copy of the CUDA back end, and sees the
# simulated run catch each. With words, only the mutants whose descriptions hold one of them.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

ensure_packages g++ cmake make doctest-dev libcli11-dev python3 libboost-context-dev -- \
  ninja-build ccache libopenblas-dev zlib1g-dev dataset-fashion-mnist
configure default -DLOCKSTEP_CUDA=ON -DLOCKSTEP_SIM_TESTS=ON
build default lockstep_sim_tests lockstep_mutant_tests
exec python3 -B "$root/tests/sim/mutants/hunt.py" "$root/build/default" --jobs "$jobs" "$@"
