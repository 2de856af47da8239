"""Prints the slowest kernels of one steady training step on a GPU, as Nsight Compute times them."""

import argparse
import collections
import csv
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import budget as budgets
import processes
import programs
from budget import Budget, Failure, OutOfTime
from contenders import WORKLOADS, step_command

METRIC = "gpu__time_duration.sum"
# Nsight Compute's versions spell the units differently.
UNIT_SECONDS = {"ns": 1e-9, "nsecond": 1e-9, "us": 1e-6, "usecond": 1e-6,
                "ms": 1e-3, "msecond": 1e-3, "s": 1, "second": 1}
SHOWN = 25


def parse_options():
    parser = argparse.ArgumentParser(prog="bench/profile.sh", description=__doc__, allow_abbrev=False)
    parser.add_argument("--devices", metavar="SPEC", default="cuda:0",
                        help="the GPU; of several, the first (default: cuda:0)")
    parser.add_argument("--workload", metavar="NAME", default="resnet50", type=str.lower,
                        choices=WORKLOADS, help=f"one of {', '.join(WORKLOADS)} (default: resnet50)")
    parser.add_argument("--budget", metavar="SECONDS", type=budgets.seconds,
                        help="end within this time, the build included")
    programs.add_script_options(parser)
    options = parser.parse_args()
    if programs.kind_asked_for(options.devices) == "cpu":
        parser.error(f"--devices is '{options.devices}', but only a GPU has kernels to profile; "
                     "name one, such as cuda:0")
    return options


def find_ncu():
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if found := shutil.which("ncu") or shutil.which("ncu", path=toolkit):
        return found
    raise Failure(f"ncu is neither on the PATH nor in {toolkit}; install Nsight Compute")


def short_name(kernel):
    """Every kernel of ours is run_kernel<Body>(Body), so the body is what names it."""
    ours = re.search(r"\brun_kernel<(.*)>\(", kernel)
    if ours:
        # An elementwise kernel that serves many functions lists them all.
        body = re.sub(r"(FunctionList<[^,<>]*),[^<>]*>", r"\1, ...>", ours[1])
        return "lockstep: " + re.sub(r"\b(lockstep|detail|cuda)::", "", body).strip()
    return re.sub(r"\([^()]*\)$", "", kernel.removeprefix("void "))


def read_launches(log):
    """The name and the seconds of each launch. The table follows ncu's own messages."""
    launches = []
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        if row.get("Metric Name") not in (METRIC, "Duration"):  # The second is its label.
            continue
        value, unit = row["Metric Value"], row["Metric Unit"]
        try:
            seconds = float(value.replace(",", "")) * UNIT_SECONDS[unit]
        except (AttributeError, KeyError, ValueError):
            raise Failure(f"ncu gave '{value} {unit}' as the time of {row['Kernel Name']}") from None
        launches.append((short_name(row["Kernel Name"]), seconds))
    return launches


def time_kernels(command, budget, folder):
    log = folder / "ncu.csv"
    log.touch()
    # One metric needs one pass, so no kernel is replayed. Left alone, the clocks and the caches are
    # as in training.
    ncu = [find_ncu(), "--profile-from-start", "off", "--metrics", METRIC, "--clock-control", "none",
           "--cache-control", "none", "--print-kernel-base", "demangled", "--print-units", "base",
           "--csv", "--log-file", log]
    failure = None
    try:
        # A quarter of the time is kept for the trace. The locale decides how ncu writes numbers.
        processes.output_of([*ncu, *command, "--profile"], budget, environment={"LC_ALL": "C"},
                            seconds=min(0.75 * budget.left(), budgets.LONGEST_WAIT_SECONDS))
    except Failure as error:
        failure = str(error)
    text = log.read_text(errors="replace")
    launches = [] if failure else read_launches(text)
    if not launches:
        messages = re.findall(r"^==(?:ERROR|WARNING)==.*", text, re.MULTILINE)
        raise Failure("\n  ".join([f"ncu: {failure or 'it recorded no kernel'}", *messages[:5]])
                      + "\nncu needs the GPU's performance counters, which some sandboxes hide and "
                        "most drivers keep for root.")
    return launches


def print_kernels(launches):
    seconds, counts = collections.Counter(), collections.Counter()
    for name, taken in launches:
        seconds[name] += taken
        counts[name] += 1
    total = sum(seconds.values())
    print(f"\n{len(launches)} launches take {total * 1e3:.3f} ms, run one at a time and without the "
          f"gaps between them.\n\n{'share':>7}{'ms':>10}{'launches':>10}  kernel")

    def line(names, label):
        taken = sum(seconds[name] for name in names)
        print(f"{taken / total:7.1%}{taken * 1e3:10.3f}{sum(counts[name] for name in names):10}  {label}")

    slowest = [name for name, _ in seconds.most_common()]
    for name in slowest[:SHOWN]:
        line([name], name[:200])
    if rest := slowest[SHOWN:]:
        line(rest, f"{len(rest)} others")
    print()
    line([name for name in slowest if name.startswith("lockstep: ")], "all of lockstep's own")
    line([name for name in slowest if not name.startswith("lockstep: ")], "all of cuDNN's and cuBLASLt's")


def print_trace(command, budget, folder):
    path = folder / "trace.json"
    processes.output_of([*command, "--trace", path], budget,
                        seconds=min(budget.left(), budgets.LONGEST_WAIT_SECONDS))
    events = json.loads(path.read_text())["traceEvents"]
    rows = {(event["pid"], event["tid"]): event["args"]["name"]
            for event in events if event["name"] == "thread_name"}
    print(f"\nA Trace of the step needs no counters. It times phases, not kernels:\n\n{'ms':>10}  span")
    for event in sorted((each for each in events if each["ph"] == "X"), key=lambda each: each["ts"]):
        print(f"{event['dur'] / 1e3:10.3f}  {event['name']} ({rows[event['pid'], event['tid']]})")


def run(options, folder):
    budget = Budget(options.budget, options.began)
    programs.build(options.build, [], budget)
    devices, description = programs.find_devices(options, budget)
    workload = WORKLOADS[options.workload].on(gpu=True)
    print(f"{description}{options.workload}, batch {workload.batch}, {workload.dtype}, on {devices[0]}")
    if len(devices) > 1:
        print("The other GPUs are left out: ncu runs one kernel at a time, which stalls collectives.")
    command = step_command(options.build / "bench/bench_steps", devices[:1], workload,
                           workload.batch, "wrapped")
    try:
        print_kernels(time_kernels(command, budget, folder))
        return 0
    except Failure as error:
        print(f"\nThe profiler could not run, so no kernel was timed. {error}")
    print_trace(command, budget, folder)
    return 1


def main():
    options = parse_options()
    if options.check_options:
        print("cuda")
        return 0
    try:
        with tempfile.TemporaryDirectory() as folder:
            return run(options, Path(folder))
    except (Failure, OutOfTime) as error:
        print(f"error: profile: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    processes.exit_with(main)
