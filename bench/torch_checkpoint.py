"""The work of checkpoint.cpp with Python's safetensors: OPERATION FILE TENSORS ELEMENTS."""

import os
import sys
import time

import torch
from safetensors.torch import load_file, save_file


def status_bytes(field):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def save(file, weights):
    """Atomic and synced, as lockstep's is."""
    save_file(weights, file + ".tmp")
    sync(file + ".tmp")
    os.replace(file + ".tmp", file)
    sync(os.path.dirname(file))


def load(file, weights):
    """load_file only maps the file. This is load_state_dict without its bookkeeping."""
    for key, stored in load_file(file).items():
        weights[key].copy_(stored)


def main(operation, file, tensors, elements):
    values = torch.rand(int(elements))
    weights = {f"w.{i}": values.clone() for i in range(int(tensors))}
    resident = status_bytes("VmRSS:")
    start = time.perf_counter()
    {"save": save, "load": load}[operation](file, weights)
    print(time.perf_counter() - start, status_bytes("VmHWM:") - resident)


if __name__ == "__main__":
    main(*sys.argv[1:])
