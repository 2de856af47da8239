"""The time that a run may take, and its division among the waits."""

import argparse
import math
import time

LONGEST_WAIT_SECONDS = 1800


class OutOfTime(Exception):
    """The budget is spent. What it cuts short is skipped, and has not failed."""

    def __init__(self):
        super().__init__("the budget ran out")


class Failure(Exception):
    """One part of a run has failed. The others go on."""


def seconds(text):
    """The type of a --budget option."""
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"it is {text}; give a positive number of seconds")
    return value


class Budget:
    def __init__(self, total=None, began=None):
        """`began` is a Unix time, by default now. Without a total, only single waits have a limit."""
        spent = time.time() - began if began else 0
        self.total = total
        # The reserve is for ending the processes and writing the report.
        self.reserve = min(3, total / 10) if total else 10
        self.end = time.monotonic() + total - spent - self.reserve if total else math.inf

    def left(self):
        return max(0, self.end - time.monotonic())

    def check(self):
        if self.left() == 0:
            raise OutOfTime

    def patience(self):
        """How long to wait for one answer. A process that hangs leaves half the time to the rest,
        until so little is left that a sound one could not answer in half of it."""
        self.check()
        least = self.total / 10 if self.total else 0
        return min(LONGEST_WAIT_SECONDS, self.left(), max(self.left() / 2, least))
