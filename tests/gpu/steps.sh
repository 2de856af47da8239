# Sourced by tests/gpu/run.sh: runs commands under time limits, and keeps the reports. All is written
# at once, so a run that is killed leaves what it had found.

report=/dev/null # The current part's.
deadline=0       # The current part's, in terms of SECONDS.
running=         # The process group of the current step.
passes=0
failures=0

seconds_left() { echo $((deadline - SECONDS)); }

# note OUTCOME TEXT adds a line to the summary and to the part's report.
note() {
  printf '%-10s %-9s %s\n' "$part" "$1" "$2" | tee -a -- "$report" "$reports/summary.txt"
}

# Ends whatever the current step has left behind, which could still hold the GPU.
end_step() {
  if [[ $running ]]; then kill -KILL -- "-$running" 2>/dev/null || true; fi
  running=
}

# run_limited SECONDS COMMAND... returns the command's status, which is 124 or 137 if it was too
# slow. The output goes to the report and is shown from there: a pipe would stay open for as long as
# a process that is stuck in the driver.
run_limited() {
  local status=0 shown
  shown=$(stat -c %s -- "$report")
  # timeout leads a process group of its own, and signals all of it.
  timeout --kill-after=5 "$@" </dev/null >>"$report" 2>&1 &
  running=$!
  tail --bytes="+$((shown + 1))" --follow --pid="$running" --sleep-interval=0.1 -- "$report" &
  wait "$running" 2>/dev/null || status=$?
  end_step
  wait $! || true
  return "$status"
}

# attempt NAME SECONDS COMMAND... gives the command that long, or what the part has left if that is
# less. It notes a failure, and leaves a success for the caller to note.
attempt() {
  local name=$1 most=$2 status=0
  step_start=$SECONDS
  if ((most > $(seconds_left))); then most=$(seconds_left); fi
  if ((most <= 0)); then
    fail "$name: not started, since the part's $limit s were over; raise --limit"
    return 1
  fi
  printf '\n--- %s: %s\n' "$part" "$name" | tee -a -- "$report"
  run_limited "$most" "${@:3}" || status=$?
  ((status != 0)) || return 0
  if ((SECONDS - step_start >= most)); then
    fail "$name: stopped at its limit of $most s"
  else
    fail "$name: status $status after $((SECONDS - step_start)) s"
  fi
  return 1
}

fail() {
  failures=$((failures + 1))
  note FAILED "$1"
}

pass() {
  passes=$((passes + 1))
  note passed "$1 ($((SECONDS - step_start)) s)"
}

# As `attempt`, for a step whose status says all.
step() { attempt "$@" && pass "$1"; }

interrupt() {
  # A signal that can be caught comes first, since ninja keeps its compilers in groups of their own.
  if [[ $running ]] && kill -TERM -- "-$running" 2>/dev/null; then sleep 1; fi
  end_step
  note FAILED "interrupted"
  exit "$1"
}
