"""Counts the bytes of GPU memory that a bf16 step of gpt2 and of resnet50 reads and writes, on a
simulated GPU and in PyTorch's eager mode, and lists the largest items. These are not times."""

import argparse
import collections
import re
import subprocess
import sys
from pathlib import Path

LISTED = 12


def count(command):
    """Runs a program that prints the bytes and name of each launch. Returns the bytes by name."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"error: {' '.join(map(str, command))} failed; its messages are above")
    launches = collections.defaultdict(list)
    for line in done.stdout.splitlines():
        size, name = line.split(" ", 1)
        launches[re.sub(r"^kernel\((\w+).*", r"\1", name)].append(int(size))
    return launches


def report(title, launches):
    """Prints the largest items, and returns the bytes of all."""
    total = sum(map(sum, launches.values()))
    print(f"\n{title}: {total / 1e9:.1f} GB\n      GB  share  calls")
    for name, sizes in sorted(launches.items(), key=lambda item: -sum(item[1]))[:LISTED]:
        print(f"{sum(sizes) / 1e9:8.2f} {sum(sizes) / total:6.1%} {len(sizes):6}  {name}")
    return total


def has_pytorch(python):
    try:
        return subprocess.run([python, "-c", "import torch"], capture_output=True,
                              check=False).returncode == 0
    except OSError:
        return False


def main():
    parser = argparse.ArgumentParser(prog="bench/traffic.sh", description=__doc__)
    parser.add_argument("--python", metavar="FILE",
                        help="a Python that has PyTorch, for the CPU or a GPU; python3 by default")
    # The script first runs this without a program, only to check the options.
    parser.add_argument("--program", help=argparse.SUPPRESS)
    options = parser.parse_args()
    python = options.python or "python3"
    compares = has_pytorch(python)
    if options.python and not compares:
        parser.error(f"{python} cannot import torch")
    if not options.program:
        return
    if not compares:
        print("python3 has no PyTorch, so lockstep is counted alone; see --python.", file=sys.stderr)
    for network in ("gpt2", "resnet50"):
        ours = report(f"{network}, lockstep", count([options.program, network]))
        if compares:
            script = Path(__file__).with_name("torch_traffic.py")
            theirs = report(f"{network}, PyTorch", count([python, "-B", script, network]))
            print(f"\n{network}: lockstep moves {ours / theirs:.2f} of PyTorch's bytes")


if __name__ == "__main__":
    main()
