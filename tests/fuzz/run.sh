#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: tests/run.sh fuzz [--seconds N] [TARGET...]

Runs libFuzzer, with AddressSanitizer and UBSan, on all the targets at once, for 600 seconds.
The targets are the .cpp files of tests/fuzz. Logs, inputs and findings stay in build/fuzz.
TEXT
}

here=$root/tests/fuzz
out=$root/build/fuzz
seconds=600
targets=()
while (($#)); do
  case $1 in
    -h | --help) usage && exit ;;
    --seconds)
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "--seconds takes a whole number above 0"
      seconds=$2
      shift
      ;;
    *)
      [[ -f $here/$1.cpp ]] || die "there is no target '$1'; see tests/run.sh fuzz --help"
      targets+=("$1")
      ;;
  esac
  shift
done
((${#targets[@]})) || mapfile -t targets < <(basename -s .cpp "$here"/*.cpp)

ensure_packages clang-19 libclang-rt-19-dev zlib1g-dev python3
compile=(clang++-19 -std=c++20 -gline-tables-only "-I$root/include" "-I$root/tests"
  -DLOCKSTEP_LINKED_CPU -DLOCKSTEP_HAS_ZLIB -fsanitize=address,undefined -fno-sanitize-recover=all)
if have ccache; then compile=(ccache "${compile[@]}"); fi

mkdir -p "$out"
python3 "$here/seeds.py" "$out/corpus"
say "Building the CPU back end"
"${compile[@]}" -O0 -c "$root/cmake/backends/cpu.cpp" -o "$out/cpu.o"
for target in "${targets[@]}"; do
  say "Building $target"
  "${compile[@]}" -O1 -fsanitize=fuzzer -c "$here/$target.cpp" -o "$out/$target.o"
  "${compile[@]}" -fsanitize=fuzzer "$out/$target.o" "$out/cpu.o" -lz -o "$out/$target"
done

say "Fuzzing for $seconds seconds"
fuzzers=()
trap 'kill "${fuzzers[@]}"' INT TERM
for target in "${targets[@]}"; do
  "$out/$target" "$out/corpus/$target" "-max_total_time=$seconds" -max_len=8192 -timeout=120 \
    -malloc_limit_mb=256 -print_final_stats=1 "-artifact_prefix=$out/$target-" \
    >"$out/$target.log" 2>&1 &
  fuzzers+=($!)
done

status=0
for i in "${!targets[@]}"; do
  log=$out/${targets[i]}.log
  if wait "${fuzzers[i]}"; then
    printf '%-12s no finding in %s runs\n' "${targets[i]}" \
      "$(sed -n 's/^stat::number_of_executed_units: *//p' "$log")"
  else
    printf '%-12s FAILED; see %s\n' "${targets[i]}" "$log"
    status=1
  fi
done
exit "$status"
