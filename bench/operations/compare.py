"""compare.py PROGRAM ROUNDS [FAMILY...]: times single operations, turn about with PyTorch.

Both sides have one thread. Each line of output is a name, lockstep's seconds and PyTorch's,
separated by tabs.
"""

import importlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch


def median_seconds(call):
    seconds = []
    end = time.perf_counter() + 0.06
    while len(seconds) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main(program, rounds, *families):
    torch.set_num_threads(1)
    all_families = {path.stem for path in Path(__file__).parent.glob("*.cpp")} - {"main"}
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:
        for family in families or sorted(all_families):
            for name, prepare in importlib.import_module(family).OPERATIONS.items():
                turns = []
                for _ in range(int(rounds)):
                    print(name, file=ours.stdin, flush=True)
                    turns.append((float(ours.stdout.readline()), median_seconds(prepare())))
                print(name, *map(statistics.median, zip(*turns)), sep="\t", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
