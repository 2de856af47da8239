#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"
source "$root/tests/gpu/steps.sh"

usage() {
  cat <<'TEXT'
usage: run.sh [OPTION...] [-DNAME=VALUE...] [PART...]

Tests and measures lockstep on this machine's GPUs. It runs the named parts, or all of them, and
each builds what it needs. It installs nothing, needs no network, and fails without a GPU.

  --list            name the parts
  --reports FOLDER  where PART.txt and summary.txt go (default: build/gpu/reports in the sources)
  --tests PATTERN   only the tests whose names match this regular expression, such as backend.conv;
                    for the parts tests, nccl and sanitizers, which are then the default
  --limit SECONDS   for each part, with its build (default: 480, which is meant for 16 cores)
  --data DIR        the folder of Fashion-MNIST's four files

-D options go to CMake.
TEXT
}

# The most telling come first.
all_parts=(smoke tests nccl sanitizers bench profile)
declare -A purposes=(
  [smoke]="the quickstart trains on Fashion-MNIST to an accuracy of 0.90"
  [tests]="the test bodies, cuDNN and large shapes"
  [nccl]="two NCCL ranks on one card: values, the deadline and the host's time, in both modes"
  [sanitizers]="compute-sanitizer's memcheck, racecheck and synccheck over our own kernels"
  [bench]="the benchmarks, beside PyTorch"
  [profile]="the slowest kernels of a ResNet-50 step"
)

# prepare NAME FUNCTION ARGUMENT... calls a function of setup.sh as a step, which tests nothing.
prepare() {
  attempt "$1" "$limit" bash -euc 'source "$0" && choose_build_tools && "$@"' \
    "$root/cmake/setup.sh" "${@:2}" && note ready "$1 ($((SECONDS - step_start)) s)"
}

# With ON, a library that is missing is an error, and not a reason to build for the CPU alone.
configure_for_gpus() { prepare configure configure "$@" "${options[@]}" -DLOCKSTEP_CUDA=ON; }

# zlib's headers may be missing, and the programs then read only plain files.
unpack_data() {
  local name gunzip=(gzip -d)
  have gzip || gunzip=(python3 -m gzip -d)
  mkdir -p -- "$1" || return
  for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte; do
    if [[ -f $data/$name ]]; then cat <"$data/$name"; else "${gunzip[@]}" <"$data/$name.gz"; fi \
      >"$1/$name" || return
  done
}

# train NAME OPTION... After two epochs the accuracy is so near 0.90 that rounding could decide.
train() {
  local accuracy
  attempt "$1" 120 stdbuf -oL bash "$root/examples/quickstart.sh" --data "$plain_data" --epochs 3 \
    "${@:2}" || return 0
  accuracy=$(awk '/^--- / { found = "none" } /^test accuracy / { found = $3 } END { print found }' <"$report")
  if [[ $accuracy == 0.9* || $accuracy == 1.0* ]]; then
    pass "$1: accuracy $accuracy"
  else
    fail "$1: the accuracy is $accuracy, and should be at least 0.90"
  fi
}

part_smoke() {
  local plain_data=$root/build/gpu/fashion-mnist
  if ! unpack_data "$plain_data" 2>>"$report"; then
    fail "Fashion-MNIST could not be unpacked from '$data'; name its folder with --data"
    return
  fi
  if ! have_package libcli11-dev; then
    fail "the quickstart needs CLI11; install libcli11-dev, or use a folder from tests/gpu/pack.sh"
    return
  fi
  configure_for_gpus release && prepare build build release quickstart || return 0
  train "quickstart" --devices cuda
  train "quickstart, two replicas on one GPU" --devices cuda:0,cuda:0
  train "quickstart in bf16" --devices cuda --dtype bf16
}

# run_tests TARGET WHY_THERE_MAY_BE_NONE CTEST_ARGUMENT...
run_tests() {
  local ctest=(ctest --test-dir "$root/build/gpu" -L '^gpu$' -R "${pattern:-.}" "${@:3}") count skipped
  configure_for_gpus gpu || return 0
  count=$("${ctest[@]}" -N 2>/dev/null | sed -n 's/^Total Tests: //p')
  if [[ ${count:-0} == 0 ]]; then
    note "left out" "${pattern:+no test matches '$pattern', or }$2"
    return
  fi
  prepare build build gpu "$1" || return 0
  # ctest shows a test's output when the test ends, so it must end them before it is ended itself.
  if (($(seconds_left) > 20)); then
    ctest+=(--stop-time "$(date -u -d "+$(($(seconds_left) - 10)) seconds" +%T)")
  fi
  if ! attempt "$count tests" "$limit" env TZ=UTC "${ctest[@]}" --parallel "$jobs" --output-on-failure; then
    sed -n '/^The following tests FAILED:/,$s/^\t */    /p' "$report" >>"$reports/summary.txt"
    return
  fi
  # If that time comes between two tests, ctest leaves out the rest and still succeeds.
  if grep -q 'stop time has been passed' "$report"; then
    fail "$count tests: the part's $limit s ended before all had run; raise --limit, or use --tests"
    return
  fi
  skipped=$(grep -c '(Skipped)' "$report")
  if ((skipped > 0)); then note "left out" "$skipped tests: compute-sanitizer does not support this device"; fi
  if ((skipped < count)); then pass "$((count - skipped)) tests"; fi
}

part_tests() {
  run_tests lockstep_gpu_suite "LOCKSTEP_GPU_TESTS is off" -LE 'two_ranks|compute_sanitizer'
}

# The times are in the output of tests that pass.
part_nccl() { run_tests gpu_two_ranks "LOCKSTEP_GPU_TESTS is off" -L two_ranks --verbose; }

part_sanitizers() {
  run_tests lockstep_gpu_tests "compute-sanitizer was not found" -L compute_sanitizer
}

# measure NAME SCRIPT ARGUMENT... builds first, so that the script's budget is the time then left.
measure() {
  configure_for_gpus release -DLOCKSTEP_BENCH=ON && prepare build build release benchmarks || return 0
  step "$1" "$limit" bash "$root/bench/$2" --budget $(($(seconds_left) * 7 / 8 + 1)) "${@:3}"
}

part_bench() {
  rm -f -- "$reports/bench.json"
  measure benchmarks run.sh --devices cuda --no-compile --json "$reports/bench.json"
}

part_profile() { measure profile profile.sh --devices cuda:0 --workload resnet50; }

describe_machine() {
  echo "lockstep $(describe_commit), $(date -u), $jobs jobs, $limit s for this part"
  timeout --kill-after=5 20 nvidia-smi \
    --query-gpu=index,name,compute_cap,memory.total,driver_version --format=csv
}

parts=()
options=()
pattern=
limit=480
data=$(usual_data_folder)
reports=$root/build/gpu/reports
while (($#)); do
  case $1 in
    -h | --help)
      usage
      exit
      ;;
    --list)
      for part in "${all_parts[@]}"; do printf '%-11s %s\n' "$part" "${purposes[$part]}"; done
      exit
      ;;
    --reports=* | --tests=* | --limit=* | --data=*)
      set -- "${1%%=*}" "${1#*=}" "${@:2}"
      continue
      ;;
    --reports | --tests | --limit | --data)
      [[ -n ${2:-} ]] || die "$1 needs a value; see run.sh --help"
      case $1 in
        --reports) reports=$(realpath -m -- "$2") ;;
        --tests) pattern=$2 ;;
        --limit) limit=$2 ;;
        --data) data=$2 ;;
      esac
      shift
      ;;
    -D?*) options+=("$1") ;;
    -* | "") die "unknown option '$1'; see run.sh --help" ;;
    *)
      [[ -n ${purposes[$1]:-} ]] ||
        die "there is no part '$1'; choose among ${all_parts[*]}, and select tests with --tests"
      parts+=("$1")
      ;;
  esac
  shift
done
[[ $limit =~ ^[1-9][0-9]{0,4}$ ]] && ((limit <= 43200)) ||
  die "--limit is '$limit'; give a whole number of seconds from 1 to 43200"
if ((${#parts[@]} == 0)); then
  if [[ $pattern ]]; then parts=(tests nccl sanitizers); else parts=("${all_parts[@]}"); fi
fi

export LOCKSTEP_NO_INSTALL=1 PYTHONUNBUFFERED=1 NCCL_SOCKET_IFNAME=lo
require_gpu
ensure_packages g++ cmake make
# The summary grows, so that the parts can be run by several commands.
mkdir -p -- "$reports" && echo "== lockstep $(describe_commit), $(date -u)" >>"$reports/summary.txt" ||
  die "cannot write into '$reports'; name another folder with --reports"
summary_start=$(wc -l <"$reports/summary.txt")

part=
trap 'interrupt 130' INT
trap 'interrupt 143' TERM
trap 'interrupt 129' HUP
for part in "${parts[@]}"; do
  report=$reports/$part.txt
  deadline=$((SECONDS + limit))
  describe_machine >"$report" 2>&1 || true
  cat -- "$report"
  # As a part of a condition, a part is not ended by its first failure.
  "part_$part" || true
done

echo
tail -n "+$summary_start" -- "$reports/summary.txt"
say "The reports are in $reports"
((failures == 0)) || exit 1
((passes > 0)) || die "nothing was tested; see the lines above"
