#!/usr/bin/env bash
# Times ImageNet's training pipeline beside PyTorch's DataLoader; see --help, and docs/images.md.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

python=${LOCKSTEP_PYTHON:-python3}
"$python" -c 'import torchvision' 2>/dev/null ||
  die "$python lacks torchvision; set LOCKSTEP_PYTHON to a Python that has it"
driver=("$python" -B "$root/bench/images.py")
for option; do
  if [[ $option == -h || $option == --help ]]; then exec "${driver[@]}" --help; fi
done
# A wrong option is refused before the wait for the build.
"${driver[@]}" "$@"
ensure_packages g++ cmake make libjpeg-dev libpng-dev libexif-dev
configure release -DLOCKSTEP_BENCH=ON
say "Building. The first time takes a few minutes."
build release bench_images
exec "${driver[@]}" --program "$root/build/release/bench/bench_images" "$@"
