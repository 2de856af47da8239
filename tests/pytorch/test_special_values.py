"""Sweeps every operation and its gradients with zeros of both signs, infinities, NaN, subnormals,
values near the type's limits, and constant and empty inputs. sweep.py says what counts as agreeing.
"""

import collections
import math
import operator
import unittest
import warnings

import torch

import peer
import sweep
import test_spatial
import test_resampling
from cases import ROUNDS
from chosen_differences import CHOSEN
from test_images import CONVOLUTIONS, NORMS, WINDOWS
from test_indexing import SWEPT_INDEXING
from test_losses import LOSSES
from test_numeric import NUMERIC
from test_operations import ELEMENTWISE, PRODUCTS, REDUCTIONS, SHAPES

UNARY = "relu tanh sigmoid silu softplus exp log log1p sqrt rsqrt sin cos erf sign abs square neg"
BINARY = "add sub mul div pow maximum minimum eq ne lt le gt ge"

# How many tensors an elementwise operation takes, and the choices for its other arguments.
GRIDS = {
    **{name: (1, [[]]) for name in [*UNARY.split(), "clone", "cast"]},
    **{name: (2, [[]]) for name in BINARY.split()},
    **{name: (1, [[]]) for name in "floor ceil expm1 isnan isinf isfinite".split()},
    **{name: (2, [[]]) for name in "atan2 fmod remainder floor_divide".split()},
    "round": (1, [[0], [1], [-1]]),
    "lerp": (2, [[0.0], [1.0], [2.0]]),
    "nan_to_num": (1, [[0.0, None, None], [1.5, 4.0, -2.0]]),
    "leaky_relu": (1, [[0.01], [0.0], [-0.5]]),
    "gelu": (1, [["none"], ["tanh"]]),
    "dropout": (1, [[0.0, True], [1.0, True]]),
    "clamp": (
        1,
        [[-0.5, 1], [0.0, None], [None, -0.0], [-math.inf, math.inf], [1, -1], [math.nan, 1]],
    ),
    **test_resampling.GRIDS,
    "huber_loss": (2, [["none", 1.0, None]]),
    "mse_loss": (2, [["none"]]),
    "l1_loss": (2, [["none"]]),
    "smooth_l1_loss": (2, [["none", 1.0], ["none", 0.0]]),
}


def with_tensors(function):
    """PyTorch divides a number by multiplying with a reciprocal, and has no maximum of a number."""

    def call(x, y):
        like = x if torch.is_tensor(x) else y
        return function(*(torch.as_tensor(value, dtype=like.dtype) for value in (x, y)))

    return call


OPERATIONS = {
    **ELEMENTWISE,
    **REDUCTIONS,
    **PRODUCTS,
    **SHAPES,
    **SWEPT_INDEXING,
    **NUMERIC,
    **CONVOLUTIONS,
    **WINDOWS,
    **NORMS,
    **LOSSES,
    **test_spatial.OPERATIONS,
    **{name: test_resampling.RECTIFIERS[name] for name in [*test_resampling.GRIDS, "prelu", "glu"]},
    "huber_loss": test_resampling.PAIR_LOSSES["huber_loss"],
    "cast": (torch.Tensor.float, ELEMENTWISE["clone"][1]),
    "div": (with_tensors(operator.truediv), ELEMENTWISE["div"][1]),
    "maximum": (with_tensors(torch.maximum), ELEMENTWISE["maximum"][1]),
    "minimum": (with_tensors(torch.minimum), ELEMENTWISE["minimum"][1]),
    # Along a size of 1 their gradient is 0 in theory, and rounding error in practice.
    "normalize": (NUMERIC["normalize"][0], lambda r: [r.smooth([r.size(), 5]), 2.0, [1], 1e-12]),
    "cosine_similarity": (
        NUMERIC["cosine_similarity"][0],
        lambda r: [r.smooth([r.size(), 5]), r.smooth([5]), 1],
    ),
    # The order of tied elements is left open, so only the values are compared.
    "topk_values": (lambda *given: torch.topk(*given).values.detach(), REDUCTIONS["topk"][1]),
}
for name in ("topk", "logic", "integers", "arange"):
    del OPERATIONS[name]


def cases_of(name, type_name):
    function, draw_arguments = OPERATIONS[name]
    if name in GRIDS:
        tensors, settings = GRIDS[name]
        yield from sweep.grid_cases(name, function, settings, tensors, type_name)
    if name in BINARY.split():
        yield from sweep.number_cases(name, function, type_name)
    if name == "binary_cross_entropy_with_logits":
        logits = sweep.special_values(type_name)
        for target in (0, 0.25, 1):
            tensors = map(peer.Input, (logits, torch.full_like(logits, target)))
            yield sweep.Case(name, type_name, "grid", function, [*tensors, None, "none", None])
    for case in sweep.random_cases(name, function, draw_arguments, type_name):
        if name not in GRIDS or name in LOSSES or case.kind == "empty":
            yield case


def unexplained(difference, used):
    """Leaves in `difference.where` the elements that no chosen difference accounts for."""
    for chosen in CHOSEN:
        if difference.case.name in chosen.operations.split():
            explained = difference.where & chosen.covers(difference)
            if explained.any():
                used[chosen.phrase] += 1
            difference.where = difference.where & ~explained
    return difference.where.any()


class SpecialValues(unittest.TestCase):
    def test_sweep(self):
        counts, used = collections.Counter(), collections.Counter()
        for name in OPERATIONS:
            with self.subTest(name=name), warnings.catch_warnings(action="ignore"):
                failures, before = [], counts["elements"]
                for type_name in sweep.TOLERANCES:
                    for case in cases_of(name, type_name):
                        elements, found = sweep.differences(case)
                        counts.update(cases=1, elements=elements, differing=bool(found))
                        failures += [str(each) for each in found if unexplained(each, used)]
                self.assertGreater(counts["elements"], before, "PyTorch refuses every case")
                self.assertFalse(failures, "\n".join(["", *failures[:10]]))
        print(dict(counts), end=" ", flush=True)
        if ROUNDS >= 60:
            expected = [each.phrase for each in CHOSEN if each.on_every_machine]
            self.assertEqual([phrase for phrase in expected if not used[phrase]], [])

    def test_the_docs_list_each_chosen_difference(self):
        docs = " ".join((peer.ROOT / "docs/from-pytorch.md").read_text().split())
        for chosen in CHOSEN:
            self.assertIn(chosen.phrase, docs)
