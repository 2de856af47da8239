# shellcheck shell=bash
# Sourced by run.sh and profile.sh: checks the options, configures the build, and hands over to a
# driver in Python, which builds and measures within its budget.
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

# start DRIVER [OPTION...]
start() {
  local driver=(python3 "$root/bench/$1") began option kind cuda=AUTO needs=()
  began=$(date +%s.%N)
  shift
  ensure_packages python3
  for option; do
    if [[ $option == -h || $option == --help ]]; then exec "${driver[@]}" --help; fi
  done
  # A wrong option is refused before the wait for the build.
  kind=$("${driver[@]}" --check-options "$@")

  # Where a GPU is meant, a missing library must stop the run, or it would time the CPU instead.
  if [[ $kind != cpu ]] && have_gpu; then
    cuda=ON needs=(--needs-gpu)
  elif [[ $kind == cuda ]]; then
    die "this needs a GPU, and nvidia-smi -L lists none. Install the driver, or time the CPU" \
      "with bench/run.sh --devices cpu:0,cpu:1"
  fi

  if [[ $cuda == ON ]]; then
    ensure_packages g++ cmake make
  else
    ensure_packages g++ cmake make -- libopenblas-dev
  fi
  # The examples share this build folder, and must still fall back on the CPU if this fails.
  trap 'sed -i "/^LOCKSTEP_CUDA:/s/=ON/=AUTO/" "$root/build/release/CMakeCache.txt" 2>/dev/null || true' EXIT
  configure release -DLOCKSTEP_BENCH=ON -DLOCKSTEP_CUDA=$cuda
  exec "${driver[@]}" --build "$root/build/release" --began "$began" "${needs[@]}" "$@"
}
