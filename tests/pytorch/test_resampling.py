"""Resampling, the relatives of ReLU, and the losses of probabilities and embeddings."""

import unittest
import unittest.mock

import torch
import torch.nn.functional as F

import test_layers
from cases import check_operations, run_cases
from test_losses import by_name, reduction


def interpolate_arguments(r):
    sizes = r.shape(1, 3, least=1) if r.flag() else [r.size(1), r.size(1)]
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][len(sizes) - 1]
    mode = r.choice(["nearest", "nearest-exact", "area", *smooth, *smooth, *smooth])
    size, factor = [r.size(1) for _ in sizes], None
    if r.flag():
        size, factor = None, r.choice([2.0, 1.5, 0.7, 3.0, 0.5, 2.5 if mode == "nearest" else 2.3])
        # PyTorch's kernels disagree on a factor that happens to keep a size, or in "nearest" to
        # double it.
        sizes = [max(n, 2) for n in sizes]
    # PyTorch's antialiasing is wrong for a result of one column.
    columns = size[-1] if size else int(sizes[-1] * factor)
    return (
        r.reals([r.size(), r.size(1), *sizes]),
        size,
        factor,
        mode,
        r.flag() if mode in smooth else None,
        r.flag() if factor else None,
        mode.startswith("bi") and columns > 1 and r.flag(),
    )


def affine_grid_arguments(r):
    count, axes = r.size(1), r.choice([2, 3])
    return r.reals([count, axes, axes + 1]), [count, *r.shape(axes + 1, axes + 1, 1)], r.flag()


def grid_sample_arguments(r):
    count, axes = r.size(), r.choice([2, 2, 3])
    shape = [count, *r.shape(axes, axes), axes]
    return (
        r.reals([count, r.size(1), *r.shape(axes, axes, 1)]),
        r.reals(shape) if r.flag() else r.between(-1.1, 1.1, shape),
        r.choice(["bilinear", "nearest", "bicubic"][: 5 - axes]),
        r.choice(["zeros", "border", "reflection"]),
        r.flag(),
    )


def wide(r):
    """Values on both sides of every kink."""
    return r.between(-8, 8) if r.flag() else r.reals()


def prelu_arguments(r):
    shape = r.shape()
    return r.reals(shape), r.reals([shape[1] if len(shape) > 1 and r.flag() else 1])


def glu_arguments(r):
    shape = r.shape(1)
    dim = r.dim(shape)
    shape[dim] *= 2
    return r.reals(shape), dim


def hardsigmoid(x):
    """PyTorch's gradient is a float's sixth, even in double."""
    return F.relu6(x + 3) / 6 if x.dtype == torch.float64 else F.hardsigmoid(x)


def binary_arguments(r):
    shape = r.shape()
    weight = r.maybe(r.between(0.2, 2, r.part_of(shape), True))
    if r.flag():
        return r.between(0.01, 0.99, shape), r.between(0, 1, shape), weight, reduction(r)
    ends = (r.laid_out(torch.randint(3, shape).double() / 2, constant) for constant in (False, True))
    return *ends, weight, reduction(r)


def kl_div_arguments(r):
    shape, is_log = r.shape(), r.flag()
    target = r.reals(shape) if is_log else r.between(0.01, 1, r.part_of(shape))
    if not is_log and r.flag():
        target = r.laid_out(torch.rand(shape).double() * (torch.rand(shape) < 0.5), True)
    return r.reals(shape), target, r.choice(["mean", "sum", "none", "batchmean"]), is_log


def huber_arguments(r):
    shape = r.shape()
    weight = r.maybe(r.between(0.2, 2, shape))
    return r.reals(shape), r.reals(shape), reduction(r), r.choice([1.0, 0.5, 2.0]), weight


def order(r):
    return r.choice([2.0, 2.0, 1.0, 3.0])


def triplet_arguments(r):
    shape = r.shape(1, 3)
    triplet = (r.smooth(shape) for _ in range(3))
    return *triplet, r.choice([1.0, 0.3]), order(r), 1e-6, r.flag(), reduction(r)


def cosine_arguments(r):
    shape = [*r.shape(0, 1), r.size(2)]
    signs = r.laid_out(torch.randint(2, shape[:-1]) * 2 - 1)
    return r.smooth(shape), r.smooth(shape), signs, r.choice([0.0, 0.3, -0.5]), reduction(r)


RESAMPLING = {
    "interpolate_modes": (F.interpolate, interpolate_arguments),
    "affine_grid": (F.affine_grid, affine_grid_arguments),
    "grid_sample": (F.grid_sample, grid_sample_arguments),
}

RECTIFIERS = {
    "elu": (F.elu, lambda r: [wide(r), r.choice([1.0, 0.3, -2.0])]),
    "relu6": (F.relu6, lambda r: [wide(r)]),
    "prelu": (F.prelu, prelu_arguments),
    "hardsigmoid": (hardsigmoid, lambda r: [wide(r)]),
    "hardswish": (F.hardswish, lambda r: [wide(r)]),
    "logsigmoid": (F.logsigmoid, lambda r: [wide(r)]),
    "scaled_softplus": (
        F.softplus,
        lambda r: [wide(r), r.choice([1.0, 4.0, -0.5]), r.choice([20.0, 1.0])],
    ),
    "glu": (F.glu, glu_arguments),
}

PAIR_LOSSES = {
    "binary_cross_entropy": (
        by_name(F.binary_cross_entropy, "weight", "reduction"),
        binary_arguments,
    ),
    "kl_div": (by_name(F.kl_div, "reduction", "log_target"), kl_div_arguments),
    "huber_loss": (F.huber_loss, huber_arguments),
    "pairwise_distance": (
        F.pairwise_distance,
        lambda r: [r.reals(s := r.shape()), r.reals(r.part_of(s)), order(r), 1e-3, r.flag()],
    ),
    "triplet_margin_loss": (
        lambda *given: F.triplet_margin_loss(*given[:-1], reduction=given[-1]),
        triplet_arguments,
    ),
    "cosine_embedding_loss": (
        lambda *given: F.cosine_embedding_loss(*given[:-1], reduction=given[-1]),
        cosine_arguments,
    ),
}

LAYERS = {
    **{name: lambda r: ([], wide(r)) for name in ("ReLU6", "Hardsigmoid", "Hardswish", "LogSigmoid")},
    "ELU": lambda r: ([0.3], wide(r)),
    "Softplus": lambda r: ([2.0, 5.0], wide(r)),
    "GLU": lambda r: ([(given := glu_arguments(r))[1]], given[0]),
    "PReLU": lambda r: ([r.choice([1, 3]), 0.1], r.reals([r.size(), 3, *r.shape(0, 2)])),
}

# The elementwise ones, for the sweep of special values.
GRIDS = {
    **{name: (1, [[]]) for name in ("relu6", "hardsigmoid", "hardswish", "logsigmoid")},
    "elu": (1, [[1.0], [0.5]]),
}


class Resampling(unittest.TestCase):
    def test_resampling(self):
        check_operations(self, RESAMPLING)

    def test_rectifiers(self):
        check_operations(self, RECTIFIERS)

    def test_losses(self):
        check_operations(self, PAIR_LOSSES)

    def test_layers(self):
        with unittest.mock.patch.dict(test_layers.LAYERS, LAYERS):
            for name in LAYERS:
                # See `hardsigmoid` for why it is left out in double.
                types = ("double", "float", "bfloat16", "float16")[name == "Hardsigmoid" :]
                run_cases(self, name, types, lambda *given: test_layers.layer_case(name, *given))
