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

TURN_SECONDS = 0.3
DEADLINE_SECONDS = 1800


class Worker:
    """A contender's processes. They are stopped between turns, since idle thread pools spin."""

    def __init__(self, contender):
        self.result = {"name": contender.name, "role": contender.role, "seconds": []}
        self.errors = tempfile.TemporaryFile("w+", errors="replace")
        self.steps = 1
        pin = (lambda: os.sched_setaffinity(0, contender.cores)) if contender.cores else None
        self.processes = [
            subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                             stderr=self.errors, bufsize=0, preexec_fn=pin)
            for command in contender.commands]

    def close(self):
        for process in self.processes:
            process.terminate()  # Which a launcher passes on.
            process.send_signal(signal.SIGCONT)
        for process in self.processes:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
        self.processes = []

    def answers(self):
        waiting = [process.stdout for process in self.processes]
        while waiting:
            ready = select.select(waiting, [], [], DEADLINE_SECONDS)[0]
            if not ready:
                raise TimeoutError(f"no answer in {DEADLINE_SECONDS} s")
            line = ready[0].readline()
            if not line:
                raise EOFError("it ended early")
            if line.startswith(b"{"):  # Libraries print too.
                waiting.remove(ready[0])
                yield json.loads(line)

    def run(self, steps):
        """Each step's seconds; none once the worker has failed."""
        if not self.processes:
            return []
        try:
            for process in self.processes:
                process.send_signal(signal.SIGCONT)
                process.stdin.write(b"%d\n" % steps)
            answers = list(self.answers())
        except (OSError, EOFError) as error:
            self.close()
            self.errors.seek(0)
            self.result["error"] = (self.errors.read().strip().splitlines() or [str(error)])[-1]
            return []
        for process in self.processes:
            process.send_signal(signal.SIGSTOP)
        self.result["peak_bytes"] = sum(answer["peak_bytes"] for answer in answers)
        self.result["parameters"] = answers[0]["parameters"]
        return [statistics.mean(step) for step in zip(*(answer["seconds"] for answer in answers))]

    def warm_up(self):
        seconds = self.run(1)
        if seconds and seconds[0] < TURN_SECONDS:
            seconds = self.run(3)
        if seconds:
            self.steps = max(1, round(TURN_SECONDS / min(seconds)))


def take_turns(contenders, rounds):
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(each))) for each in contenders]
        for worker in workers:  # Nobody is timed while another is still starting.
            worker.run(0)
        for worker in workers:
            worker.warm_up()
        for _ in range(rounds):
            for worker in workers:
                worker.result["seconds"] += worker.run(worker.steps)
        return [worker.result for worker in workers]
