#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  cat <<'TEXT'
usage: tests/run.sh pytorch [-k PATTERN] [other options of python -m unittest]

Compares files, operations, layers, optimizers and the published ResNet-18 with PyTorch, and the
GPT-2 example with transformers (-k GPT2). Sweeps the operations with special values
(-k SpecialValues). Trains twelve small models in both (-k Ports). Opens the logs in TensorBoard
(-k Logging), and those of a killed and resumed ResNet example (-k FineTuning).

  LOCKSTEP_PYTHON        a Python with torch, torchvision, safetensors, transformers and
                         tensorboard; without it, they are installed into build/pytorch-env, with
                         micromamba, conda or pip
  LOCKSTEP_TEST_ROUNDS   random cases for each operation and layer (default: 60)
  LOCKSTEP_TEST_DEVICES  lockstep's devices, such as cuda (default: CPU devices)
TEXT
  exit
fi

has_pytorch() { "$python" -c 'import safetensors.torch, tensorboard, torchvision, transformers' 2>/dev/null; }

install_pytorch() {
  local conda
  say "Installing PyTorch into $1"
  rm -rf "$1"
  for conda in micromamba conda; do
    have $conda || continue
    $conda create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
      pytorch-cpu torchvision safetensors transformers tensorboard >&2
    return
  done
  ensure_packages python3
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv || true
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet torch torchvision safetensors transformers tensorboard numpy packaging
}

python=${LOCKSTEP_PYTHON:-$root/build/pytorch-env/bin/python}
if [[ -z ${LOCKSTEP_PYTHON:-} ]] && ! has_pytorch; then install_pytorch "$root/build/pytorch-env"; fi
has_pytorch ||
  die "$python lacks torch, torchvision, safetensors, transformers or tensorboard; set LOCKSTEP_PYTHON to one that has them"

ensure_packages g++ cmake make doctest-dev libcli11-dev nlohmann-json3-dev libpcre2-dev curl libdlpack-dev \
  libjpeg-dev libpng-dev libexif-dev -- ninja-build ccache libopenblas-dev
gpu=OFF
if have_gpu; then gpu=ON; fi
configure default -DLOCKSTEP_GPU_TESTS=$gpu
say "Building lockstep's side"
build default lockstep_peer gpt2 resnet
LOCKSTEP_PEER=$root/build/default/tests/pytorch/lockstep_peer \
  LOCKSTEP_EXAMPLES_DIR=$root/build/default/examples \
  exec "$python" -m unittest discover --verbose --start-directory "$root/tests/pytorch" "$@"
