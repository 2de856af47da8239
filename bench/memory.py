"""Checks the tables of docs/memory.md against their formula, and that against the allocator's counts."""

import argparse
import itertools
import os
import pathlib
import re
import subprocess
import sys

from memory_formula import GIB, Bytes, Run, largest, limit_of, of_family, predict

PAGE = pathlib.Path(__file__).resolve().parents[1] / "docs/memory.md"
CHOICES = {"Plain": {}, "Sharded": {"sharded": True}, "Recomputed": {"recomputed": True},
           "16-bit": {"half": True},
           "All three": {"sharded": True, "recomputed": True, "half": True}}
CARDS = list(itertools.product((24, 80), (1, 8, 64)))
NO_LIMIT = 2**60
TOLERANCE = 0.011  # The formula leaves out padding, which shows in a tiny model on 64 devices.


def markdown(header, rows):
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]]) + "\n"


def gpt2_runs():
    return [of_family(12, devices=8, **choices) for choices in CHOICES.values()]


def gpt2_table(counts):
    return markdown(["MB", "Weights", "Gradients", "Optimizer state", "Activations", "Peak"],
                    [[name, *(f"{count / 1e6:,.0f}" for count in row)]
                     for name, row in zip(CHOICES, counts)])


def largest_table():
    def cell(run):
        return f"{run.parameters / 1e9:.2f} ({run.layers})"
    return markdown(["", *(f"{devices} × {size} GB" for size, devices in CARDS)],
                    [[name, *(cell(largest(size, devices=devices, **choices)) for size, devices in CARDS)]
                     for name, choices in CHOICES.items()])


def measure(program, runs, limits=None):
    """Returns each run's `Bytes` and its reserved bytes, or None if it ran out of memory."""
    lines = [" ".join(str(int(number)) for number in (*run, limit))
             for run, limit in zip(runs, limits or itertools.repeat(NO_LIMIT))]
    result = subprocess.run([program], input="\n".join(lines), capture_output=True, text=True, env={
        **os.environ, "LOCKSTEP_SIM_GPUS": str(max(run.devices for run in runs)),
        "LOCKSTEP_SIM_CARD": "h100"})
    # A warning counts too, since attention warns when it has no room for cuDNN's form.
    if result.returncode != 0 or result.stderr or result.stdout.count("\n") != len(runs):
        sys.exit(f"{program} ended with status {result.returncode}: {result.stderr}")
    rows = [line.split() for line in result.stdout.splitlines()]
    return [(Bytes(*map(int, row[:5])), int(row[5])) if row[0].isdigit() else None for row in rows]


def compare(title, runs, results, on_gpu):
    """Prints the formula's greatest error in any figure, as a share of the peak. Returns failures."""
    failures, errors = [], [0]
    for run, result in zip(runs, results):
        if result is None:
            failures.append(f"{run} ran out of memory")
            continue
        counted, predicted = result[0], predict(run, on_gpu)
        errors.append(max(abs(a - b) for a, b in zip(counted, predicted)) / counted.peak)
        if errors[-1] > TOLERANCE:
            failures.append(f"{run} has {counted}, but the formula gives {predicted}")
    print(f"{title}: {len(runs)} runs, with a greatest error of {max(errors):.2%}", flush=True)
    return failures


def small_runs(shapes):
    """Returns each shape under all 8 combinations of the choices."""
    return [Run(*shape, *choices) for shape in shapes
            for choices in itertools.product((False, True), repeat=3)]


def check_page():
    """GPT-2's table has the counts in whole MB, which may round the other way than the formula."""
    page = PAGE.read_text(encoding="utf-8")
    failures = []
    if largest_table() not in page:
        failures.append(f"docs/memory.md should have this table:\n{largest_table()}")
    for name, run in zip(CHOICES, gpt2_runs()):
        cells = re.search(rf"(?m)^\| {name} \|(.*)\|$", page)[1].replace(",", "").split("|")
        predicted = predict(run, on_gpu=True)
        if any(abs(int(cell) - count / 1e6) > 0.6 for cell, count in zip(cells, predicted, strict=True)):
            failures.append(f"docs/memory.md's row '{name}' of GPT-2 is not the formula's {predicted}")
    return failures


def check_cpu(program):
    # The peak comes in the head, in the last block or in the embedding, by turns.
    runs = small_runs([(2, 64, 2, 32, 512, 2, 1), (3, 64, 4, 32, 32, 2, 3), (1, 64, 1, 4, 2048, 1, 8),
                       (2, 48, 3, 16, 64, 1, 64)])
    return compare("CPU devices", runs, measure(program, runs), on_gpu=False)


def check_simulated(program):
    runs = small_runs([(2, 128, 2, 256, 4096, 4, 1), (3, 256, 4, 512, 256, 2, 2),
                       (1, 256, 4, 128, 32768, 1, 3)]) + gpt2_runs()
    results = measure(program, runs)
    failures = compare("Simulated GPUs", runs, results, on_gpu=True)
    table = gpt2_table(counts for counts, _ in results[-len(CHOICES):])
    print("\n" + table)
    if table not in PAGE.read_text(encoding="utf-8"):
        failures.append("docs/memory.md should have that table of GPT-2's counts")
    return failures


def check_largest(program):
    """Runs the table's models at full size, with the allocator limited to the card's room."""
    # Sharding changes nothing on 1 card, and 64 would take too long to simulate.
    cases = [(largest(size, devices=devices, **choices), limit_of(size))
             for name, choices in CHOICES.items() for size, devices in CARDS
             if devices < 64 and (name, devices) != ("Sharded", 1)]
    runs, limits = zip(*cases)
    results = measure(program, runs, limits)
    for (run, limit), result in zip(cases, results):
        if result:
            print(f"{run.layers} layers on {run.devices} × {limit / GIB:.0f} GiB: a peak of "
                  f"{result[0].peak / GIB:.2f} GiB, and {result[1] / GIB:.2f} reserved")
    return compare("The largest models", runs, results, on_gpu=True)


def main():
    parser = argparse.ArgumentParser(prog="bench/memory.sh", description=__doc__)
    parser.add_argument("--cpu", help=argparse.SUPPRESS)
    parser.add_argument("--simulated", help=argparse.SUPPRESS)
    options = parser.parse_args()
    failures = check_page()
    if options.cpu:
        print(largest_table())
        failures += check_cpu(options.cpu)
    if options.simulated:
        failures += check_simulated(options.simulated)
        failures += check_largest(options.simulated)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
