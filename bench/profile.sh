#!/usr/bin/env bash
# Prints the slowest kernels of a training step; see --help, and docs/performance.md for the method.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/start.sh"
start kernel_profile.py "$@"
