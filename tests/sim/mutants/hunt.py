"""Runs CTest's simulated tests against each mutant, up to the first that fails."""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import HARMLESS


class Test:
    def __init__(self, entry, program):
        properties = {item["name"]: item["value"] for item in entry["properties"]}
        self.name = entry["name"]
        self.command = [program, *entry["command"][1:], "--abort-after=1"]
        self.environment = dict(pair.split("=", 1) for pair in properties["ENVIRONMENT"])
        self.seconds = 600

    def failure(self, mutant):
        """What went wrong, or None."""
        environment = {**os.environ, **self.environment, "LOCKSTEP_MUTANT": str(mutant)}
        try:
            run = subprocess.run(self.command, env=environment, timeout=10 * self.seconds + 30,
                                 capture_output=True, text=True, errors="replace", check=False)
        except subprocess.TimeoutExpired:
            return f"{self.name} hangs"
        if run.returncode == 0:
            return None
        found = re.search(r"simulator: .*|(?<=TEST CASE:  ).*", run.stderr + run.stdout)
        return f"{self.name}: {found[0][:120] if found else run.returncode}"


def simulated_tests(build):
    """Quickest first, each having passed without a mutant."""
    listing = subprocess.check_output(
        ["ctest", "--test-dir", build, "-L", "^sim$", "--show-only=json-v1"])
    tests = [Test(entry, build / "tests/sim/lockstep_mutant_tests")
             for entry in json.loads(listing)["tests"]
             if entry.get("command", [""])[0].endswith("lockstep_sim_tests")]
    for test in tests:
        start = time.monotonic()
        if failure := test.failure(-1):
            sys.exit(f"Without any mutant, {failure}")
        test.seconds = time.monotonic() - start
    return sorted(tests, key=lambda test: test.seconds)


def excuse_of(mutant):
    return next((why for (description, file, text), why in HARMLESS.items()
                 if (description, file) == (mutant["description"], mutant["file"])
                 and text in mutant["text"]), None)


def main():
    parser = argparse.ArgumentParser(prog="tests/run.sh mutants", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("words", nargs="*", help="only mutants whose descriptions hold one of these")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_intermixed_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    mutants = json.loads((options.build / "tests/sim/mutated/mutants.json").read_text())
    titles = ["{file}:{line}: {description}".format(**mutant) for mutant in mutants]
    chosen = [number for number, title in enumerate(titles)
              if any(word in title for word in options.words or [""])]
    if not chosen:
        sys.exit("No mutant's description holds such a word.")
    tests = simulated_tests(options.build)

    def hunt(number):
        if excuse := excuse_of(mutants[number]):
            return "harmless", excuse
        failure = next(filter(None, (test.failure(number) for test in tests)), None)
        return ("caught", failure) if failure else ("SURVIVED", mutants[number]["text"])

    verdicts = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for number, (verdict, detail) in zip(chosen, pool.map(hunt, chosen)):
            print(f"{verdict:8} {number:3} {titles[number]}\n{'':13}{detail}", flush=True)
            verdicts.append(verdict)
    print(", ".join(f"{verdicts.count(verdict)} {verdict.lower()}"
                    for verdict in ("caught", "harmless", "SURVIVED")))
    sys.exit("SURVIVED" in verdicts)


main()
