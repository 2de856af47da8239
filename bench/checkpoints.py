"""Times saving and loading, turn about with Python's safetensors. Loads find the file cached."""

import statistics
import tempfile
from pathlib import Path

import processes
from budget import Failure

# The tensors, and the floats in each.
SIZES = {"1 GB": (256, 1 << 20), "10,000 tensors": (10_000, 16), "100,000 tensors": (100_000, 16)}


def measure(command, budget, *arguments):
    return tuple(map(float, processes.output_of([*command, *arguments], budget).split()))


def has_safetensors(python, budget):
    try:
        processes.output_of([python, "-c", "import safetensors.torch"], budget)
    except Failure:
        return False
    return True


def run(build, python, rounds, budget, rows):
    """Adds to `rows`. `python` may be None. The file is in the build folder, since /tmp may be
    memory."""
    ours = [build / "bench/bench_checkpoint"]
    turns = [
        ("lockstep", ours, operation)
        for operation in ("save_checkpoint", "load_checkpoint", "save", "load")
    ]
    if python and has_safetensors(python, budget):
        peer = [python, Path(__file__).with_name("torch_checkpoint.py")]
        turns += [("safetensors", peer, "save"), ("safetensors", peer, "load")]

    print(f"\n{'checkpoints':46}{'seconds':>8}{'least':>8}{'most':>8}{'extra MB':>10}{'ratio':>7}")
    for size, counts in SIZES.items():
        samples = {(name, operation): [] for name, _, operation in turns}
        with tempfile.TemporaryDirectory(dir=build) as folder:
            file = Path(folder) / "weights.safetensors"
            for _ in range(rounds):
                for name, command, operation in turns:
                    if operation.startswith("save"):
                        file.unlink(missing_ok=True)
                    samples[name, operation].append(measure(command, budget, operation, file, *counts))
        medians = {turn: statistics.median(s for s, _ in taken) for turn, taken in samples.items()}
        for (name, operation), taken in samples.items():
            seconds, extra = zip(*taken)
            median = medians[name, operation]
            peer_median = medians.get(("safetensors", operation)) if name == "lockstep" else None
            rows.append(
                {
                    "size": size,
                    "contender": name,
                    "operation": operation,
                    "seconds": seconds,
                    "extra_bytes": max(extra),
                }
            )
            print(
                f"{size:17}{name:12}{operation:17}{median:8.3f}{min(seconds):8.3f}{max(seconds):8.3f}"
                f"{max(extra) / 1e6:10.0f}"
                + (f"{peer_median / median:7.2f}" if peer_median else "")
            )
