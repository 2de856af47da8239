#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: examples/diffusion.sh [OPTION...]

Builds a diffusion model, trains it on Fashion-MNIST, and draws clothes of each class.

  --devices SPEC      "auto" (every GPU, else a CPU device for each core), "cuda", or a list
                      such as cuda:0,cuda:1 or cpu:0,cpu:1 (default: auto)
  --steps N           updates of the weights (default: 2000)
  --batch-size N      images in a step, over all devices together (default: 64)
  --sampling-steps N  steps from noise to an image, up to 1000 (default: 100)
  --rows N            images to draw of each class, up to 100 (default: 8)
  --seed N            of the weights, the noise and the order of images (default: 0)
  --output FILE       the PNG to write (default: clothes.png)
  --data DIR          the folder of the four IDX files, which are downloaded if it has none
                      (default: Debian's package, else ~/.cache/lockstep/fashion-mnist)
  --checkpoint FILE   save after each epoch, at the end and on Ctrl-C; resume if FILE exists
TEXT
}

data=
options=()
while (($#)); do
  read_option "$(usage)" examples/diffusion.sh "$@"
  shift "$words"
  if [[ $name == --data ]]; then data=$value; else options+=("$name=$value"); fi
done

optional=(libopenblas-dev zlib1g-dev)
[[ -n $data ]] || optional+=(dataset-fashion-mnist)
ensure_packages g++ cmake make libcli11-dev libjpeg-dev libpng-dev libexif-dev -- "${optional[@]}"

data=${data:-$(usual_data_folder)}
bash "$root/examples/support/fetch_fashion_mnist.sh" "$data"

configure release
say "Building. The first time takes a few minutes."
build release diffusion
exec "$root/build/release/examples/diffusion" --data="$data" "${options[@]}"
