#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: tests/run.sh toolchains [gcc-13] [gcc-15] [cuda-12.4]

Builds the library and a small training program with each toolchain, or with those named, with
warnings as errors, and runs the program. micromamba gets the toolchains from conda-forge, once,
into ~/.cache/lockstep/toolchains.
TEXT
}

toolchains=(gcc-13 gcc-15 cuda-12.4)

# conda-forge's name for this machine, and the start of its compilers' names.
case $(uname -m) in
  x86_64) platform=linux-64 ;;
  *) platform=linux-$(uname -m) ;;
esac
triplet=$(uname -m)-conda-linux-gnu

# Prints the conda packages of a toolchain, one a line.
packages_of() {
  case $1 in
    gcc-*) echo "gxx_impl_$platform=${1#gcc-}" ;;
    cuda-*)
      printf '%s\n' "gxx_impl_$platform=12" "cuda-version=${1#cuda-}" cuda-nvcc-impl \
        cuda-cudart-dev libcublas-dev cudnn=9 nccl=2.26
      ;;
  esac
}

# fetch TOOLCHAIN PREFIX. The list of packages is written last, so that an installation which was
# interrupted, or which holds other packages, is made again.
fetch() {
  local packages record=$2/lockstep-packages.txt
  [[ ! -f $record || $(<"$record") != "$(packages_of "$1")" ]] || return 0
  have micromamba || die "$1 comes from conda-forge through micromamba, which is not on the PATH;" \
    "install it as the Mamba manual's page 'Micromamba Installation' says, then run this again"
  mapfile -t packages < <(packages_of "$1")
  say "Installing ${packages[*]} into $2"
  rm -rf -- "$2"
  micromamba create --yes --override-channels --channel conda-forge --prefix "$2" \
    "${packages[@]}" >"$2.log" 2>&1 || die "micromamba could not install $1; see $2.log"
  packages_of "$1" >"$record"
}

check() {
  local prefix=$environments/$1 folder=$root/build/toolchains/$1
  local compiler=$prefix/bin/$triplet-g++ options=(-DLOCKSTEP_CUDA=OFF)
  fetch "$1" "$prefix"
  "$compiler" --version | sed -n 1p
  if [[ $1 == cuda-* ]]; then
    "$prefix/bin/nvcc" --version | grep release
    options=(-DLOCKSTEP_CUDA=ON -DCONSUMER_CUDA=ON "-DCMAKE_CUDA_COMPILER=$prefix/bin/nvcc"
      "-DCMAKE_CUDA_HOST_COMPILER=$compiler" -DCMAKE_CUDA_ARCHITECTURES=80
      "-DCUDNN_ROOT=$prefix" "-DNCCL_ROOT=$prefix")
  fi
  # The machine's own OpenBLAS, zlib and MPI were built for another C library than conda-forge's,
  # and its libstdc++ may be older than the compiler. conda-forge's linker looks for a library's
  # dependencies only in its sysroot, so it gets the -rpath-link that an active environment sets.
  cmake -S "$root/tests/packaging/consumer" -B "$folder" "-DLOCKSTEP_FOLDER=$root" \
    "-DCMAKE_CXX_COMPILER=$compiler" "-DCMAKE_BUILD_RPATH=$prefix/lib" -DLOCKSTEP_STRICT=ON \
    "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Wshadow -Werror" \
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$prefix/lib" \
    -DLOCKSTEP_OPENBLAS=OFF -DLOCKSTEP_ZLIB=OFF -DLOCKSTEP_MPI=OFF -DLOCKSTEP_IMAGES=OFF \
    "${options[@]}"
  cmake --build "$folder" --parallel "$jobs"
  "$folder/consumer"
}

for name; do
  if [[ $name == -h || $name == --help ]]; then
    usage
    exit
  fi
  [[ " ${toolchains[*]} " == *" $name "* && $name != *" "* ]] ||
    die "there is no toolchain '$name'; choose among ${toolchains[*]}"
done
if (($#)); then toolchains=("$@"); fi

ensure_packages cmake make
choose_build_tools
environments=$(cache_folder)/toolchains
mkdir -p "$environments"

failed=()
for name in "${toolchains[@]}"; do
  say "=== $name"
  # As a part of a condition, the subshell would ignore `set -e`.
  set +e
  (
    set -e
    check "$name"
  )
  status=$?
  set -e
  ((status == 0)) || failed+=("$name")
done
((${#failed[@]} == 0)) || die "the checks failed with ${failed[*]}; see the lines above"
say "Passed: ${toolchains[*]}"
