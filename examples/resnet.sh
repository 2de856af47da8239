#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: examples/resnet.sh --folder DIR [OPTION...]
       examples/resnet.sh --image FILE [OPTION...]

Builds a published ResNet. Trains a new head on its frozen trunk, or classifies an image.

  --image FILE       print the likeliest classes of this image
  --folder DIR       fine-tune on these images, one subfolder a class; a fifth is held out,
                     unless DIR has the folders train/ and val/
  --model NAME       resnet18 or resnet50 (default: resnet18)
  --weights FILE     safetensors with torchvision's keys, or "random" (default: timm's
                     NAME.a1_in1k, downloaded from Hugging Face into ~/.cache/lockstep/models)
  --save FILE        write the fine-tuned weights, and their classes to FILE.classes
  --size N           pixels a side that images are scaled to (default: 224)
  --epochs N         passes over the folder (default: 5)
  --batch-size N     images in a step, over all devices together (default: 32)
  --lr RATE          of Adam, at the start (default: 0.01)
  --seed N           of the new head, the order of images and their crops (default: 0)
  --devices SPEC     "auto" (every GPU, else a CPU device for each core), "cuda", or a list
                     such as cuda:0,cuda:1 or cpu:0,cpu:1 (default: auto)
  --sampling KIND    shuffled, or balanced to draw each class equally often (default: shuffled)
  --workers N        threads that read images (default: 2)
  --log-dir DIR      write logs for TensorBoard here
  --checkpoint FILE  save after each epoch; resume if FILE exists
TEXT
}

input=
options=()
while (($#)); do
  read_option "$(usage)" examples/resnet.sh "$@"
  shift "$words"
  if [[ $name == --image || $name == --folder ]]; then input=$value; fi
  options+=("$name=$value")
done
[[ -n $input ]] || die "give either --image or --folder; see examples/resnet.sh --help"
[[ -e $input ]] || die "'$input' does not exist; name an image or a folder of images"

ensure_packages g++ cmake make libcli11-dev nlohmann-json3-dev libjpeg-dev libpng-dev libexif-dev \
  -- libopenblas-dev zlib1g-dev curl ca-certificates

configure release
say "Building. The first time takes a few minutes."
build release resnet
exec "$root/build/release/examples/resnet" "${options[@]}"
