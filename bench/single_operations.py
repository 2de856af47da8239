"""Times single operations with their backward passes on one core, beside PyTorch's."""

from pathlib import Path

import processes
from budget import Failure


def run(build, python, rounds, budget, rows):
    """Adds to `rows`. The tables of operations are in the folder operations/."""
    if not python:
        raise Failure("this needs PyTorch; give --python a Python that has it")
    command = [python, "-B", Path(__file__).parent / "operations/compare.py",
               build / "bench/bench_operations", rounds]
    print(f"\n{'operations':40}{'lockstep ms':>12}{'PyTorch ms':>12}{'ratio':>7}")
    for line in processes.output_of(command, budget).splitlines():
        name, *seconds = line.split("\t")
        ours, theirs = map(float, seconds)
        rows.append({"name": name, "seconds": ours, "pytorch_seconds": theirs})
        print(f"{name:40}{ours * 1e3:12.3f}{theirs * 1e3:12.3f}{theirs / ours:7.2f}")
