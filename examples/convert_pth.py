#!/usr/bin/env python3
"""Converts a PyTorch state dict or training checkpoint to safetensors, for lockstep's load.

Needs torch and safetensors. It runs no code from the file.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "module", "weights")

# What NumPy's pickles of scalars and arrays name, before and since NumPy 2.
NUMPY_NAMES = [("numpy", "dtype"), ("numpy", "ndarray")] + [
    (f"numpy.{core}.multiarray", name)
    for core in ("core", "_core")
    for name in ("scalar", "_reconstruct")
]


class Ignored:
    """Stands in for a NumPy value, such as a best score, so that none of NumPy's code runs."""

    def __init__(self, *arguments):
        pass

    def __setstate__(self, state):
        pass


def state_dicts(value, path=""):
    """Yields each mapping of names to tensors in `value`, with the keys that lead to it."""
    if not isinstance(value, Mapping):
        return
    if value and all(
        isinstance(key, str) and hasattr(item, "detach") for key, item in value.items()
    ):
        yield path, value
    else:
        for key, item in value.items():
            if isinstance(key, str):  # An optimizer files its state under numbers.
                yield from state_dicts(item, f"{path}.{key}" if path else key)


def choose(found, key):
    usual = [path for path in found if path in USUAL_KEYS]
    candidates = [key] if key is not None else usual or list(found)
    if len(candidates) == 1 and candidates[0] in found:
        return found[candidates[0]]
    if not found:
        sys.exit("error: the file holds no state dict; save model.state_dict() with torch.save")
    sys.exit(f"error: choose a state dict with --key; the file has {', '.join(map(repr, found))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="a .pth, .pt, .bin or .ckpt file of torch.save")
    parser.add_argument("output", type=Path, nargs="?", help="default: the input, as .safetensors")
    parser.add_argument("--key", help="where the weights are in a training checkpoint, such as ema")
    options = parser.parse_args()
    output = options.output or options.input.with_suffix(".safetensors")
    if output.resolve() == options.input.resolve():
        parser.error("the output would replace the input; name another file")
    try:
        import torch
        from safetensors import SafetensorError
        from safetensors.torch import save_file
    except ImportError as error:
        sys.exit(f"error: {error}; install torch and safetensors")

    harmless = [argparse.Namespace]  # Many keep their options.
    harmless += [type(name, (Ignored,), {"__module__": module}) for module, name in NUMPY_NAMES]
    try:
        with torch.serialization.safe_globals(harmless):
            contents = torch.load(options.input, map_location="cpu", weights_only=True)
    except OSError as error:
        sys.exit(f"error: cannot read {options.input}: {error.strerror}")
    except Exception as error:  # A damaged pickle raises almost anything.
        sys.exit(
            f"error: {options.input} is damaged, or holds objects that only their own code can "
            f"load; save model.state_dict() with torch.save. PyTorch says:\n{error}"
        )

    weights = choose(dict(state_dicts(contents)), options.key)
    # The copies part tied weights, which safetensors would refuse.
    tensors = {
        name: tensor.detach().clone(memory_format=torch.contiguous_format)
        for name, tensor in weights.items()
    }
    try:
        save_file(tensors, output, metadata={"format": "pt"})
    except (OSError, SafetensorError) as error:
        sys.exit(f"error: cannot write {output}: {error}")
    print(f"wrote {len(tensors)} tensors to {output}")


if __name__ == "__main__":
    main()
