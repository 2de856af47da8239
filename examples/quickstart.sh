#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: examples/quickstart.sh [OPTION...]

Builds a small convolutional network and trains it on Fashion-MNIST.

  --devices SPEC     "auto" (every GPU, else a CPU device for each core), "cuda", or a list
                     such as cuda:0,cuda:1 or cpu:0,cpu:1 (default: auto)
  --epochs N         passes over the training set (default: 2)
  --batch-size N     samples in a step, over all devices together (default: 128)
  --seed N           of the initial weights and the order of samples (default: 0)
  --dtype TYPE       fp32, or bf16 or fp16 for mixed precision (default: fp32)
  --data DIR         the folder of the four IDX files, which are downloaded if it has none
                     (default: Debian's package, else ~/.cache/lockstep/fashion-mnist)
  --checkpoint FILE  save after each epoch and on Ctrl-C; resume if FILE exists
TEXT
}

data=
options=()
while (($#)); do
  read_option "$(usage)" examples/quickstart.sh "$@"
  shift "$words"
  if [[ $name == --data ]]; then data=$value; else options+=("$name=$value"); fi
done

optional=(libopenblas-dev zlib1g-dev)
[[ -n $data ]] || optional+=(dataset-fashion-mnist)
ensure_packages g++ cmake make libcli11-dev -- "${optional[@]}"

data=${data:-$(usual_data_folder)}
bash "$root/examples/support/fetch_fashion_mnist.sh" "$data"

configure release
say "Building. The first time takes a few minutes."
build release quickstart
exec "$root/build/release/examples/quickstart" --data="$data" "${options[@]}"
