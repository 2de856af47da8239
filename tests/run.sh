#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: tests/run.sh [SUITE] [-DNAME=VALUE...]
       tests/run.sh gpu [PATTERN] [-DNAME=VALUE...]

  (none)    build and run every test that this machine can, apart from the slow ones
  sim       the test bodies on simulated GPUs; needs the CUDA toolkit
  gpu       the test bodies, two NCCL ranks and compute-sanitizer on real GPUs, or only the tests
            whose names match the regular expression PATTERN; needs no network
  mpi       training across processes, with mpirun on this machine
  asan      AddressSanitizer and UBSan, on CPU devices and simulated GPUs
  tsan      ThreadSanitizer, on the parallel tests
  sanitize  both of those
  full      all of the above that this machine can, clang 19, and the slow tests
  mutants   plant faults in the CUDA back end, and see the simulated run catch each
  pytorch   compare with PyTorch and TensorBoard, which it installs into an environment of its own
  fuzz      run the parsers' fuzzers
  toolchains
            build with g++ 13, g++ 15 and nvcc 12.4, which it gets from conda-forge

-D options go to CMake. The last four suites pass their arguments to scripts of their own.
TEXT
}

options=()
pattern=()
left_out=()

prepare() {
  local optional=(ninja-build ccache libopenblas-dev zlib1g-dev dataset-fashion-mnist
    libjpeg-dev libpng-dev libexif-dev libdlpack-dev
    nlohmann-json3-dev libpcre2-dev python3 curl git pkg-config doxygen)
  if have_toolkit; then optional+=(libboost-context-dev); fi
  ensure_packages g++ cmake make doctest-dev libcli11-dev "$@" -- "${optional[@]}"
}

# run_ctest PRESET [CTEST_ARGUMENT...]
run_ctest() {
  ctest --test-dir "$root/build/$1" --parallel "$jobs" --output-on-failure --no-tests=error "${@:2}"
}

has_label() { [[ $(ctest --test-dir "$root/build/$1" -N -L "^$2\$") != *"Total Tests: 0"* ]]; }

# Every option that a suite sets is set by each, since they share build/default.
configure_default() {
  local gpu=OFF
  if have_gpu; then gpu=ON; fi
  configure default -DLOCKSTEP_GPU_TESTS=$gpu -DLOCKSTEP_SIM_TESTS=ON -DLOCKSTEP_NVCC_TESTS=OFF \
    -DLOCKSTEP_BENCH=OFF "$@" "${options[@]}"
}

note_what_is_left_out() {
  has_label default sim ||
    left_out+=("simulated GPUs: they need the CUDA toolkit, cuDNN, NCCL and Boost.Context, and LOCKSTEP_SIM_TESTS")
  has_label default gpu || left_out+=("real GPUs: they need a card, its driver and the CUDA toolkit")
  has_label default mpi || left_out+=("several processes: they need libopenmpi-dev and openmpi-bin")
  has_label default images ||
    left_out+=("image files, and the examples that use them: they need libjpeg-dev, libpng-dev and libexif-dev")
  have_package nlohmann-json3-dev || left_out+=("the ResNet and GPT-2 examples: they need nlohmann-json3-dev")
  have_package libpcre2-dev || left_out+=("the GPT-2 example: it needs libpcre2-dev")
  has_label default reference || left_out+=("the check of the reference: it needs Doxygen 1.9.4")
  have git && [[ -e $root/.git ]] || left_out+=("FetchContent: it needs git and a clone")
  have_package libdlpack-dev || left_out+=("DLPack: it needs libdlpack-dev")
  have_package zlib1g-dev || left_out+=("gzip files: they need zlib")
  have_package dataset-fashion-mnist || left_out+=("training on Fashion-MNIST: it needs the data set")
}

say_what_is_left_out() { printf 'Left out: %s\n' "${left_out[@]}" >&2; }

suite_default() {
  prepare
  configure_default
  build default
  note_what_is_left_out
  left_out+=("the slow suites: tests/run.sh full, mutants, pytorch, fuzz and toolchains")
  trap say_what_is_left_out EXIT
  run_ctest default -LE slow
}

suite_sim() {
  prepare
  configure_default -DLOCKSTEP_CUDA=AUTO
  has_label default sim ||
    die "the simulated GPUs need the CUDA toolkit, cuDNN, NCCL and Boost.Context; see the lines above"
  build default lockstep_sim_suite
  run_ctest default -L '^sim$'
}

suite_mpi() {
  prepare libopenmpi-dev openmpi-bin
  configure_default
  has_label default mpi || die "CMake did not find MPI; see the lines above"
  build default lockstep_mpi_suite
  run_ctest default -L '^mpi$'
}

suite_gpu() {
  require_gpu
  local report=${LOCKSTEP_GPU_REPORT:-$root/build/gpu/report.txt} status=0
  mkdir -p "$(dirname "$report")"
  # The usual limit is for a borrowed machine with many cores.
  bash "$root/tests/gpu/run.sh" --limit 7200 "${pattern[@]}" "${options[@]}" tests nccl sanitizers 2>&1 |
    tee "$report" || status=$?
  say "The report is $report"
  return "$status"
}

# run_sanitized PRESET
run_sanitized() {
  prepare
  export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
  # The sanitizers guess the size of a loaded library's thread-local block from the bytes before it.
  # With the libraries that cuDNN loads the guess can be wrong, and the leak check then crashes.
  export ASAN_OPTIONS=intercept_tls_get_addr=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
  export TSAN_OPTIONS=intercept_tls_get_addr=0${TSAN_OPTIONS:+:$TSAN_OPTIONS}
  configure "$1" "${options[@]}"
  build "$1"
  run_ctest "$1" -LE slow
}

suite_asan() { run_sanitized asan; }
suite_tsan() { run_sanitized tsan; }

suite_sanitize() {
  suite_asan
  suite_tsan
}

suite_full() {
  prepare clang-19 libclang-rt-19-dev
  configure_default -DLOCKSTEP_STRICT=ON -DLOCKSTEP_NVCC_TESTS=ON -DLOCKSTEP_BENCH=ON
  build default all lockstep_slow_suite
  note_what_is_left_out
  left_out+=("tests/run.sh mutants, pytorch, fuzz and toolchains")
  trap say_what_is_left_out EXIT
  run_ctest default
  configure clang
  build clang
  run_ctest clang -LE slow
  suite_sanitize
}

suite=default
if (($#)) && [[ $1 != -D* ]]; then
  suite=$1
  shift
fi
case $suite in
  mutants) exec bash "$root/tests/sim/mutants.sh" "$@" ;;
  pytorch | fuzz | toolchains) exec bash "$root/tests/$suite/run.sh" "$@" ;;
  -h | --help) usage ;;
  default | sim | mpi | gpu | asan | tsan | sanitize | full)
    for option; do
      if [[ $suite == gpu && $option != -* && ${#pattern[@]} == 0 ]]; then
        pattern=(--tests "$option")
        continue
      fi
      [[ $option == -D?* ]] || die "unknown argument '$option'; see tests/run.sh --help"
      options+=("$option")
      if [[ $option == -DLOCKSTEP_DOCTEST_HEADER=* ]]; then LOCKSTEP_DOCTEST_HEADER=${option#*=}; fi
    done
    "suite_$suite"
    ;;
  *)
    usage >&2
    die "there is no suite '$suite'"
    ;;
esac
