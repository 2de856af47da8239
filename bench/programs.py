"""Builds the benchmarks' programs, and asks them for the devices. Both drivers start here."""

import argparse
import os
import sys
from pathlib import Path

import processes
from budget import Failure, OutOfTime


def add_script_options(parser):
    """What start.sh tells a driver."""
    parser.add_argument("--build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--needs-gpu", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--check-options", action="store_true", help=argparse.SUPPRESS)


def kind_asked_for(spec):
    """Returns "cuda", "cpu", or "auto" where the machine decides."""
    entries = spec.lower().replace(",", " ").split()
    if any(entry.startswith("cuda") for entry in entries):
        return "cuda"
    return "cpu" if all(entry.startswith("cpu") for entry in entries) else "auto"


def build(folder, targets, budget):
    """Returns those that did not build, and raises if bench_steps, which all parts need, is one."""
    def builds(some):
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
        try:
            processes.run(["cmake", "--build", folder, "--parallel", jobs, "--target", *some], budget,
                          sys.stderr, errors=sys.stderr, seconds=min(budget.left(), 24 * 3600))
        except Failure:
            return False
        return True

    print("Building. The first time takes a few minutes.", file=sys.stderr)
    try:
        if builds(["bench_steps", *targets]):
            return []
        if not targets or not builds(["bench_steps"]):
            raise Failure("bench_steps did not build; the compiler's messages are above")
        return [target for target in targets if not builds([target])]
    except OutOfTime:
        raise Failure(f"the budget of {budget.total:g} s ran out during the build; run this again, "
                      "and the build goes on where it stopped") from None


def find_devices(options, budget):
    """The devices that the options name, and the library's description of the machine."""
    answer = processes.output_of([options.build / "bench/bench_steps", options.devices], budget)
    listed, description = answer.split("\n", 1)
    devices = listed.replace(",", " ").split()
    if options.needs_gpu and not all(device.startswith("cuda") for device in devices):
        raise Failure(f"this machine has a GPU, but --devices {options.devices} gave {listed}. The "
                      f"library says:\n{description}Mend that, or ask for the CPU by name, as in "
                      "--devices cpu:0,cpu:1")
    return devices, description
