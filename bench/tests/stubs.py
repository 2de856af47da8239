"""Stands in for each program that the drivers start. The first argument says which.

STUB_SETTINGS is a JSON object:
  gpus      how many the machine has
  usable    how many of them the library finds, if fewer
  faults    maps a piece of a command line to "crash", "hang", "half a line" or "another network"
  ncu       the file that ncu copies to its log, and ncu_status its exit status
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

program, *arguments = sys.argv[1:]
settings = json.loads(os.environ["STUB_SETTINGS"])
line = " ".join([program, *arguments])
fault = next((what for piece, what in settings.get("faults", {}).items() if piece in line), None)


def after(flag):
    return arguments[arguments.index(flag) + 1]


def misbehave():
    if fault == "crash":
        sys.exit("error: a planted fault")
    if fault == "half a line":
        print('{"seconds": [0.1, ', end="", flush=True)
    if fault in ("hang", "half a line"):
        time.sleep(120)


def serve(seconds):
    for count in sys.stdin:
        if int(count) > 0:
            misbehave()
        time.sleep(0.01)
        print("a library's chatter")
        print(json.dumps({"seconds": [seconds] * int(count), "peak_bytes": 1e6,
                          "parameters": 8 if fault == "another network" else 7}), flush=True)


def list_devices(spec):
    gpus = [f"cuda:{i}" for i in range(settings.get("usable", settings["gpus"]))]
    print(", ".join(gpus or ["cpu:0"]) if spec in ("auto", "cuda") else spec)
    print("a stub of lockstep")


def write_trace(path):
    place = {"pid": 1, "tid": 3}
    path.write_text(json.dumps({"traceEvents": [
        {"ph": "M", "name": "thread_name", "args": {"name": "replica 0"}, **place},
        {"ph": "X", "name": "backward", "ts": 5, "dur": 2500, **place}]}))


with open(os.environ["STUB_LOG"], "a") as log:
    print(json.dumps({"pid": os.getpid(), "line": line,
                      "blocking": os.environ.get("NCCL_COMM_BLOCKING")}), file=log)

if program == "cmake":
    misbehave()
elif program == "ncu":
    shutil.copy(settings["ncu"], after("--log-file"))
    misbehave()
    sys.exit(settings.get("ncu_status", 0))
elif program == "bench_micro":
    print(json.dumps({"name": f"first_of_{arguments[1]}", "real_time": 5, "GB/s": 2, "of_copy": 0.5}),
          flush=True)
    misbehave()
elif program == "torch" and arguments[0] == "-c":
    print("9.9", settings["gpus"] > 0)
elif program == "torch":
    serve(0.2)
elif len(arguments) == 1:
    list_devices(arguments[0])
elif "--trace" in arguments:
    write_trace(Path(after("--trace")))
else:
    serve(0.1)
