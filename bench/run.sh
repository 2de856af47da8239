#!/usr/bin/env bash
# Builds the benchmarks and runs them; see --help, and docs/performance.md for the method.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/start.sh"
start run.py "$@"
