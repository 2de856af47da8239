"""Runs other programs within a budget, and leaves none of them behind."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time

from budget import Failure


def stop(processes, grace, send=subprocess.Popen.send_signal):
    """Returns within `grace` seconds, even if a process is stuck inside the driver."""
    # A launcher passes SIGTERM on to its children, and a stopped process acts on it once continued.
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for process in processes:
            for number in signals:
                with contextlib.suppress(ProcessLookupError):
                    send(process, number)
        end = time.monotonic() + grace / 2
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, end - time.monotonic()))


def ending(status):
    return f"it ended with {f'signal {-status}' if status < 0 else f'status {status}'}"


def last_line(file):
    file.seek(0)
    return (file.read().strip().splitlines() or [""])[-1]


def run(command, budget, output, *, errors=None, seconds=None, environment=None):
    """Raises OutOfTime or Failure, and `output` then holds what was printed until then.

    The wait is the budget's patience, unless `seconds` is given. The last line of the program's
    errors goes into the Failure, unless `errors` names another place for them.
    """
    budget.check()
    seconds = budget.patience() if seconds is None else seconds
    with tempfile.TemporaryFile("w+", errors="replace") as kept:
        try:
            # With a group of its own, the compilers of a build or the target of a profiler end too.
            process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output,
                stderr=errors or kept, env={**os.environ, **(environment or {})},
                preexec_fn=os.setpgrp)
        except OSError as error:
            raise Failure(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            budget.check()
            raise Failure(f"it did not end in {seconds:.0f} s") from None
        finally:
            if process.returncode is None:
                stop([process], budget.reserve / 2, lambda each, number: os.killpg(each.pid, number))
        if status != 0:
            raise Failure(last_line(kept).removeprefix("error: ") or ending(status))


def output_of(command, budget, **options):
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        run(command, budget, output, **options)
        output.seek(0)
        return output.read()


def exit_with(main):
    """Runs a driver's `main`, which unwinds and so stops its processes if it is told to end."""
    sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
