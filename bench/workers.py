"""Runs contenders turn about, so that a machine's changing load falls on all alike.

A worker reads a number from each line of its input, runs that many steps, and answers with a line
of JSON: {"seconds": [each step's], "peak_bytes": ..., "parameters": ...}.
"""

import contextlib
import json
import os
import select
import signal
import statistics
import subprocess
import tempfile
import time

import processes
from budget import OutOfTime

TURN_SECONDS = 0.3


class Worker:
    """A contender's processes. They are stopped between turns, since idle thread pools spin."""

    def __init__(self, contender, budget):
        self.result = {"name": contender.name, "role": contender.role, "batch": contender.batch,
                       "seconds": []}
        self.budget = budget
        self.errors = tempfile.TemporaryFile("w+", errors="replace")
        self.steps = 1
        self.processes = []
        pin = (lambda: os.sched_setaffinity(0, contender.cores)) if contender.cores else None
        try:
            for command in contender.commands:
                self.processes.append(subprocess.Popen(
                    list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                    stderr=self.errors, bufsize=0, preexec_fn=pin,
                    env={**os.environ, **contender.environment}))
        except OSError as error:
            self.fail(str(error))

    def fail(self, reason):
        processes.stop(self.processes, self.budget.reserve / 2)
        self.processes = []
        self.result["error"] = reason

    def answers(self):
        """Reads what has arrived and no more, since a worker can hang halfway through a line."""
        patience = self.budget.patience()
        end = time.monotonic() + patience
        unread = {process.stdout: b"" for process in self.processes}
        while unread:
            left = end - time.monotonic()
            ready = select.select(list(unread), [], [], left)[0] if left > 0 else []
            if not ready:
                self.budget.check()
                raise TimeoutError(f"no answer in {patience:.0f} s")
            pipe = ready[0]
            arrived = pipe.read(1 << 16)
            if not arrived:
                raise EOFError
            *lines, unread[pipe] = (unread[pipe] + arrived).split(b"\n")
            # Libraries print too.
            if answer := next((line for line in lines if line.startswith(b'{"seconds"')), None):
                del unread[pipe]
                yield json.loads(answer)

    def run(self, steps):
        """Each step's seconds; none once the worker has failed."""
        if not self.processes:
            return []
        try:
            for process in self.processes:
                process.send_signal(signal.SIGCONT)
                process.stdin.write(b"%d\n" % steps)
            answers = list(self.answers())
        except (TimeoutError, ValueError) as error:
            self.fail(str(error))
            return []
        except (OSError, EOFError):
            self.fail(processes.last_line(self.errors) or "it ended early, with no message")
            return []
        for process in self.processes:
            process.send_signal(signal.SIGSTOP)
        self.result["peak_bytes"] = sum(answer["peak_bytes"] for answer in answers)
        self.result["parameters"] = answers[0]["parameters"]
        return [statistics.mean(step) for step in zip(*(answer["seconds"] for answer in answers))]

    def warm_up(self, on_gpu):
        seconds = self.run(1)
        # A GPU's first step times cuDNN's engines, and says nothing of how long the next will take.
        if seconds and (seconds[0] < TURN_SECONDS or on_gpu):
            seconds = self.run(3)
        if seconds:
            self.steps = max(1, round(TURN_SECONDS / min(seconds)))


def take_turns(contenders, rounds, budget, on_gpu):
    """A row for each contender. If the budget ends the turns, the rows keep the steps they have."""
    workers = []
    try:
        with contextlib.suppress(OutOfTime):
            for contender in contenders:
                workers.append(Worker(contender, budget))
            for worker in workers:  # Nobody is timed while another is still starting.
                worker.run(0)
            for worker in workers:
                worker.warm_up(on_gpu)
            for _ in range(rounds):
                for worker in workers:
                    worker.result["seconds"] += worker.run(worker.steps)
    finally:
        processes.stop([each for worker in workers for each in worker.processes], budget.reserve / 2)
    for worker in workers:
        if not worker.result["seconds"] and "error" not in worker.result:
            worker.result["skipped"] = str(OutOfTime())
    return [worker.result for worker in workers]
