"""Asks lockstep's side, main.cpp, for results, and compares them with PyTorch's."""

import atexit
import dataclasses
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load, save

ROOT = Path(__file__).resolve().parents[2]
TYPES = {
    "double": torch.float64,
    "float": torch.float32,
    "tf32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}

# Thousands of small files are synced, which costs nothing in memory.
_scratch = tempfile.TemporaryDirectory(
    " lockstep", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
)
atexit.register(_scratch.cleanup)
FOLDER = Path(_scratch.name)


class Refused(Exception):
    """lockstep threw one of its own errors."""


@dataclasses.dataclass(repr=False)
class Input:
    """A tensor argument, with the layout that lockstep is to give it."""

    values: torch.Tensor
    layout: str = "plain"
    constant: bool = False  # Whether it needs no gradient.

    def __repr__(self):
        return f"<{self.layout} {list(self.values.shape)}>"


@functools.cache
def _process():
    process = subprocess.Popen(
        [os.environ["LOCKSTEP_PEER"], FOLDER],
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    atexit.register(process.communicate)
    return process


def _text(value):
    if isinstance(value, Input):
        return value.layout + (" constant" if value.constant else "")
    if isinstance(value, (list, tuple)):
        return " ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def ask(name, type_name, *arguments, **named):
    """The tensors of lockstep's reply, by name."""
    given = {
        str(key): Input(value, constant=True) if torch.is_tensor(value) else value
        for key, value in [*enumerate(arguments), *named.items()]
        if value is not None
    }
    tensors = {
        key: value.values.contiguous().clone()
        for key, value in given.items()
        if isinstance(value, Input)
    }
    (FOLDER / "request").write_bytes(
        save(tensors, {"name": name, **{key: _text(value) for key, value in given.items()}})
    )
    print(name, type_name, file=_process().stdin, flush=True)
    answer = _process().stdout.readline().strip()
    if answer.startswith("refused"):
        raise Refused(answer)
    if answer != "done":
        status = _process().wait()
        _process.cache_clear()
        raise AssertionError(f"lockstep's side ended with status {status}")
    return load((FOLDER / "reply").read_bytes())


def save_weights(module):
    path = FOLDER / "weights"
    path.write_bytes(save({key: value.contiguous() for key, value in module.state_dict().items()}))
    return path


def assert_close(ours, theirs, tolerance, what=""):
    """Within `tolerance` of the largest magnitude, or of 1. NaNs and infinities must be the same."""
    theirs = theirs.detach()
    if theirs.is_floating_point():
        assert ours.is_floating_point(), f"{what}: {ours.dtype}"
        ours, theirs = ours.double(), theirs.double()
        finite = theirs[theirs.isfinite()].abs()
        tolerance *= max([1.0, finite.max().item()] if finite.numel() else [1.0])
    else:
        tolerance = 0
    torch.testing.assert_close(
        ours,
        theirs,
        rtol=0,
        atol=tolerance,
        equal_nan=True,
        msg=lambda message: f"{what}: {' '.join(message.split())}",
    )
