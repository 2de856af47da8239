"""Runs the families of bench_micro, each in a process of its own, and prints their rows."""

import json
import tempfile

import processes
from budget import Failure
from contenders import NON_BLOCKING, count_gpus


def families(devices):
    """Each one's title, its name for the program, and its environment."""
    yield from ((name, name, {}) for name in ("bandwidth", "products", "parallel"))
    if count_gpus(devices) > 1:
        yield "parallel, non-blocking NCCL", "parallel", NON_BLOCKING


def print_row(row):
    if "error" in row:
        print(f"  {row['name']:40}failed: {row['error']}")
        return
    rate = "".join(f"{row[unit]:12,.1f} {unit:8}" for unit in ("GB/s", "GFLOP/s") if unit in row)
    share = "".join(f"{row[key]:6.0%} of the {yardstick}" for key, yardstick
                    in (("of_copy", "copy"), ("of_vendor", "vendor's call")) if key in row)
    print(f"  {row['name']:40}{row['real_time']:12,.1f}{rate}{share}".rstrip())


def run(build, devices, family, budget, rows):
    """Adds to `rows` what was measured, even if the program then crashes or is cut short."""
    title, name, environment = family
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            processes.run([build / "bench/bench_micro", ",".join(devices), name], budget, output,
                          environment=environment)
        finally:
            output.seek(0)
            found = [{**json.loads(line), "family": title} for line in output
                     if line.startswith('{"name"') and line.endswith("}\n")]
            rows += found
            if found:
                print(f"\n{f'micro, {title}':42}{'microseconds':>12}")
            for row in found:
                print_row(row)
    if failed := [row["name"] for row in found if "error" in row]:
        raise Failure(f"{', '.join(failed)} did not run")
