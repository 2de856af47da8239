#!/usr/bin/env bash
# Builds the benchmarks and runs them; see --help, and docs/performance.md for the method.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

ensure_packages python3
# A wrong option is refused before the wait for the build.
for option; do
  if [[ $option == -h || $option == --help ]]; then exec python3 "$root/bench/run.py" --help; fi
done
python3 "$root/bench/run.py" --check-options "$@"

ensure_packages g++ cmake make -- libopenblas-dev libbenchmark-dev
configure release -DLOCKSTEP_BENCH=ON
say "Building. The first time takes a few minutes."
build release benchmarks
exec python3 "$root/bench/run.py" --build "$root/build/release" "$@"
