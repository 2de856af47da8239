"""Times lockstep and PyTorch turn about, then runs the microbenchmarks."""

import argparse
import functools
import itertools
import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import budget as budgets
import checkpoints
import microbenchmarks
import processes
import programs
import rebuild
import report
import single_operations
import workers
from budget import Budget, Failure, OutOfTime
from contenders import WORKLOADS, Machine, contenders, count_gpus, default_workloads

# What is measured besides whole steps, and the program that each needs.
PARTS = {"micro": "bench_micro", "rebuild": "bench_rebuild", "checkpoints": "bench_checkpoint",
         "operations": "bench_operations"}


def parse_options():
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__, allow_abbrev=False)
    parser.add_argument("--devices", metavar="SPEC", default="auto",
                        help='"auto", "cuda" or a list such as cpu:0,cpu:1 (default: auto)')
    parser.add_argument("--workloads", metavar="LIST",
                        help=f"some of {', '.join([*WORKLOADS, *PARTS])}, with commas "
                             "(default: those that take seconds, not minutes)")
    parser.add_argument("--rounds", metavar="N", type=int, default=5,
                        help="turns that each contender gets (default: 5)")
    parser.add_argument("--budget", metavar="SECONDS", type=budgets.seconds,
                        help="end within this time, the build included, and skip what does not fit")
    parser.add_argument("--no-compile", action="store_true",
                        help="leave out torch.compile, which takes minutes to start")
    parser.add_argument("--rows-per-device", metavar="N", type=int,
                        help="give each device N rows, in place of a share of the workload's batch")
    parser.add_argument("--python", metavar="FILE", default=sys.executable,
                        help="a Python that has PyTorch (default: python3)")
    parser.add_argument("--json", metavar="FILE", type=Path, help="where to write every figure")
    parser.add_argument("--chart", metavar="FILE", type=Path,
                        help="where to draw the SVG chart (default: in the build folder)")
    programs.add_script_options(parser)
    options = parser.parse_args()

    if options.workloads is not None:
        options.workloads = options.workloads.lower().replace(",", " ").split()
        unknown = [name for name in options.workloads if name not in (*WORKLOADS, *PARTS)]
        if unknown or not options.workloads:
            parser.error(f"no workload is called '{unknown[0] if unknown else ''}'; "
                         f"choose from {', '.join([*WORKLOADS, *PARTS])}")
    for flag, count in (("--rounds", options.rounds), ("--rows-per-device", options.rows_per_device)):
        if count is not None and count < 1:
            parser.error(f"{flag} is {count}; it must be 1 or more")
    if not shutil.which(options.python):
        parser.error(f"cannot run {options.python}; give --python a Python with PyTorch")
    for path in filter(None, (options.json, options.chart)):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            parser.error(f"cannot write {path}; name a file in a folder that exists")
    return options


def pytorch_version(python, on_gpu, budget):
    """Raises the reason if that Python cannot run the peer."""
    probe = "import torch; print(torch.__version__, torch.cuda.is_available())"
    words = processes.output_of([python, "-c", probe], budget).split()
    if len(words) < 2:
        raise Failure("it printed no version")
    if on_gpu and words[-1] != "True":
        raise Failure("its PyTorch sees no GPU")
    return words[-2]


def processor():
    with open("/proc/cpuinfo") as lines:
        names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
        return next(names, platform.machine())


class Run:
    """The measurements of one command. Each is saved as it ends, and none can stop the others."""

    def __init__(self, options, folder):
        self.options = options
        self.folder = folder
        self.budget = Budget(options.budget, options.began)
        self.results = {"workloads": [], "skipped": [], "failed": []}
        self.status = 0

    def skip(self, name, reason):
        self.results["skipped"].append({"name": name, "reason": str(reason)})

    def fail(self, name, reason, matters=True):
        self.results["failed"].append({"name": name, "reason": str(reason)})
        self.status |= matters

    def save(self):
        if self.options.json:
            self.options.json.write_text(json.dumps(self.results, indent=1) + "\n")

    def prepare(self):
        options = self.options
        targets = [PARTS[name] for name in options.workloads or ("micro", "rebuild") if name in PARTS]
        self.unbuilt = programs.build(options.build, targets, self.budget)
        devices, description = programs.find_devices(options, self.budget)
        self.on_gpu = count_gpus(devices) > 0
        version = None
        if not options.workloads or set(options.workloads) - {"micro", "rebuild"}:
            try:
                version = pytorch_version(options.python, self.on_gpu, self.budget)
            except (Failure, OutOfTime) as error:
                self.skip("PyTorch", f"{options.python}: {error}; --python names another")
                print(f"{options.python} cannot run PyTorch here, so lockstep runs alone.")
        mpirun = description.partition("\nmpi: ")[2].strip() or None
        self.machine = Machine(options.build / "bench/bench_steps", devices,
                               options.python if version else None, mpirun, self.folder,
                               compiles=not options.no_compile)
        print(f"{description}{processor()}; on {', '.join(devices)}"
              + (f"; PyTorch {version}" if version else ""))
        if self.on_gpu:
            print("Both sides time cuDNN's engines, and may take those whose results do not repeat. "
                  'The row "repeatable" may not, as is lockstep\'s default.')
        self.results.update(processor=processor(), lockstep=description, pytorch=version,
                            devices=devices)

    def time_group(self, name, workload, group):
        rows = [report.digest(row) for row
                in workers.take_turns(group, self.options.rounds, self.budget, self.on_gpu)]
        for row in rows:
            if "error" in row:
                self.fail(f"{name}: {row['name']}", row["error"], matters=row["role"] != "beside")
            elif "skipped" in row:
                self.skip(f"{name}: {row['name']}", row["skipped"])
        summaries = {each["name"]: each for each in self.results["workloads"]}
        earlier = summaries.get(name, {})
        summary = report.summarise(name, workload, earlier.get("contenders", []) + rows)
        self.results["workloads"] = list({**summaries, name: summary}.values())
        report.print_table(summary)
        if "error" in summary and "error" not in earlier:
            raise Failure(summary["error"])

    def time_micro(self, family):
        microbenchmarks.run(self.options.build, self.machine.devices, family, self.budget,
                            self.results.setdefault("micro", []))

    def time_rebuild(self):
        self.results["rebuild"] = rebuild.run(self.options.build, self.folder, self.budget)

    def time_checkpoints(self):
        checkpoints.run(self.options.build, self.machine.python, self.options.rounds, self.budget,
                        self.results.setdefault("checkpoints", []))

    def time_operations(self):
        single_operations.run(self.options.build, self.machine.python, self.options.rounds,
                              self.budget, self.results.setdefault("operations", []))

    def passes(self, name):
        """A list of labelled measurements for each pass over the workloads."""
        if name == "micro":
            return [[(f"micro: {family[0]}", functools.partial(self.time_micro, family))
                     for family in microbenchmarks.families(self.machine.devices)]]
        if name in PARTS:
            return [[(name, getattr(self, f"time_{name}"))]]
        workload = WORKLOADS[name].on(self.on_gpu).with_rows(self.options.rows_per_device,
                                                             self.machine.devices)
        return [[(f"{name}: {'; '.join(each.name for each in group)}",
                  functools.partial(self.time_group, name, workload, group))] if group else []
                for group in contenders(workload, self.machine)]

    def measure(self):
        """Every workload gets its ratio before any gets the rows that are only shown beside it."""
        plans = []
        for name in dict.fromkeys(self.options.workloads or default_workloads(self.on_gpu)):
            if PARTS.get(name) in self.unbuilt:
                self.fail(name, f"{PARTS[name]} did not build; the compiler's messages are above")
            else:
                plans.append(self.passes(name))
        for one_pass in itertools.zip_longest(*plans, fillvalue=[]):
            for label, measurement in itertools.chain(*one_pass):
                self.save()
                try:
                    self.budget.check()
                    measurement()
                except OutOfTime as error:
                    self.skip(label, error)
                except (Failure, OSError, ValueError) as error:
                    self.fail(label, error)

    def conclude(self):
        results = self.results
        timed = any("per_second" in row for each in results["workloads"] for row in each["contenders"])
        if not (timed or self.status or any(results.get(part) for part in PARTS)):
            self.fail("the run", "nothing was measured; raise --budget")
        self.save()
        report.print_summary(results)
        if chart := report.chart(results):
            path = self.options.chart or self.options.build / "bench/chart.svg"
            path.write_text(chart)
            print(f"\nThe chart is {path}")
        report.print_gaps(results)


def main():
    options = parse_options()
    if options.check_options:
        print(programs.kind_asked_for(options.devices))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        run = Run(options, Path(folder))
        try:
            run.prepare()
        except (Failure, OutOfTime) as error:
            run.fail("the start", error)
            run.save()
            print(f"error: {error}", file=sys.stderr)
            return 1
        run.measure()
        run.conclude()
        return run.status


if __name__ == "__main__":
    processes.exit_with(main)
