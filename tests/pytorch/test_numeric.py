"""Rounding, predicates, scans, sorting, reordering, repeating and einsum, as in test_operations.py."""

import unittest

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from cases import check_operations, with_extremes
from test_operations import one, operands, shaped


def two(r):
    shape = r.shape()
    return [r.reals(r.part_of(shape)) for _ in range(2)]


def divisions(r):
    """Multiples of 1/8, so that all types find the same quotient. No divisor is 0."""
    return operands(r, lambda shape: r.laid_out((torch.randint(-20, 20, shape).double() + 0.5) / 4))


def dividing(function):
    """PyTorch has no derivative of a number's remainder by a tensor."""
    return lambda x, y: function(x if torch.is_tensor(x) else torch.tensor(x, dtype=y.dtype), y)


def over_dims(function):
    """Here no dimensions mean all, as for `sum`."""
    return lambda x, dims, keepdim: function(x, dims or list(range(x.dim())), keepdim)


def product(x, dims, keepdim):
    """PyTorch multiplies along one dimension at a time, so they are merged into one."""
    dims = sorted(d % x.dim() for d in dims)
    y = x.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1).prod(0) if dims else x.prod()
    return y.reshape([1 if d in dims else n for d, n in enumerate(x.shape)]) if keepdim else y


def with_zeros(r, shape):
    signs = torch.tensor([0, *[1, -1] * 4])
    values = r.between(0.7, 1.3, shape).values
    return r.laid_out(values * signs[torch.randint(len(signs), shape)])


def lines(r):
    """Now and then long enough for the other branches of the kernels."""
    shape = r.shape() if r.flag() else r.sample([r.size(), r.choice([33, 70, 300])], 2)
    return [r.reals(shape), r.dim(shape)]


def rolls(r, shape):
    dims = [r.dim(shape) for _ in range(r.randint(0, 3 if shape else 0))]
    return [[r.randint(-25, 25) for _ in dims or [0]], dims]


def interleaved(r, shape):
    dim = r.maybe(r.dim(shape))
    size = torch.Size(shape).numel() if dim is None else shape[dim]
    return [r.choice([r.randint(0, 3), r.indices(4, r.choice([[size], [size], [1], []]))]), dim]


def sequences(r):
    tail = r.shape(0, 2)
    tensors = [r.reals([r.size(), *tail]) for _ in range(r.randint(1, 4))]
    return [r.flag(), r.choice([0.0, -1.5]), r.choice(["right", "left"]), *tensors]


def equations(r):
    """Up to three operands, with diagonals, sizes that broadcast, ellipses and implicit outputs."""
    sizes = {letter: min(r.size(), 5) for letter in "abcDE"}
    batch = [min(size, 3) for size in r.shape(0, 2)]
    terms, tensors = [], []
    for _ in range(r.randint(1, 3)):
        own = {letter: 1 if r.random() < 0.1 else size for letter, size in sizes.items()}
        parts = [(letter, [own[letter]]) for letter in r.choices(list(sizes), k=r.randint(0, 3))]
        if r.random() < 0.3:
            parts.insert(r.randint(0, len(parts)), ("...", r.part_of(batch)))
        terms.append([text for text, _ in parts])
        tensors.append(r.reals([size for _, shape in parts for size in shape]))
    used = sorted({text for term in terms for text in term})
    output = r.choice(["", *[" -> " + "".join(r.sample(used, r.randint(0, len(used))))] * 3])
    return [", ".join(map("".join, terms)) + output, *tensors]


def close_pair(r):
    x = r.reals(constant=True)
    y = r.laid_out(x.values * r.choice([1, 1.125, 2]), constant=True)
    return [x, y, r.choice([0.0, 0.25]), r.choice([0.0, 0.3]), r.flag()]


def integer_operations(x, y):
    x, y = x - 4, y * 2 - 5
    return [
        *(x % y, x.fmod(y), x // y, 7 % y, x.round(), (x > 0).cumsum(-1), x.cumprod(-1)),
        *(x.prod(-1), x.argsort(dim=-1, descending=True, stable=True), x.sort().values),
        *((x > 0).any(-1), x.all(-1), x.isfinite(), (x > 0).flip(-1)),
    ]


NUMERIC = {
    **{name: (getattr(torch, name), one) for name in "floor ceil expm1 isnan isinf isfinite".split()},
    "round": (
        lambda x, decimals: torch.round(x, decimals=decimals),
        lambda r: [r.reals(), r.choice([0, 0, 1, 2, -1])],
    ),
    "atan2": (torch.atan2, two),
    "lerp": (
        torch.lerp,
        lambda r: [
            r.reals(r.part_of(shape := r.shape())),
            r.reals(r.part_of(shape)),
            r.choice([r.reals(r.part_of(shape)), 0.25, 1.0]),
        ],
    ),
    "fmod": (torch.fmod, lambda r: sorted(divisions(r), key=lambda x: isinstance(x, float))),
    "remainder": (dividing(torch.remainder), divisions),
    "floor_divide": (dividing(lambda x, y: torch.div(x, y, rounding_mode="floor")), divisions),
    "nan_to_num": (torch.nan_to_num, lambda r: [r.reals(), 1.5, r.maybe(4.0), r.maybe(-2.0)]),
    **{
        name: (over_dims(getattr(torch, name)), shaped(lambda r, s: [r.dims(s), r.flag()]))
        for name in ("any", "all")
    },
    "allclose": (lambda *given: torch.tensor(torch.allclose(*given)), close_pair),
    "cumsum": (torch.cumsum, lines),
    "cumprod": (torch.cumprod, lambda r: [with_zeros(r, s := r.shape()), r.dim(s)]),
    "prod": (over_dims(product), lambda r: [with_zeros(r, s := r.shape(0, 3)), r.dims(s), r.flag()]),
    **{
        name: (
            lambda x, dim, down, f=getattr(torch, name): f(x, dim=dim, descending=down, stable=True),
            lambda r: [*lines(r), r.flag()],
        )
        for name in ("sort", "argsort")
    },
    "flip": (torch.flip, shaped(lambda r, s: [r.dims(s)])),
    "roll": (torch.roll, shaped(rolls)),
    "repeat": (
        torch.Tensor.repeat,
        shaped(lambda r, s: [r.choices([0, 1, 1, 1, 2, 2, 3], k=len(s) + r.randint(0, 2))]),
    ),
    "repeat_interleave": (torch.repeat_interleave, shaped(interleaved, 1)),
    "diag": (torch.diag, lambda r: [r.reals(r.shape(1, 2)), r.randint(-4, 4)]),
    "pad_sequence": (
        lambda first, value, side, *tensors: pad_sequence(list(tensors), first, value, side),
        sequences,
    ),
    "mm": (torch.mm, lambda r: [r.reals([r.size(), k := r.size()]), r.reals([k, r.size()])]),
    "bmm": (
        torch.bmm,
        lambda r: [r.reals([n := r.size(), r.size(), k := r.size()]), r.reals([n, k, r.size()])],
    ),
    "outer": (torch.outer, lambda r: [r.reals([r.size()]), r.reals([r.size()])]),
    "einsum": (torch.einsum, equations),
    "normalize": (
        lambda x, p, dims, eps: F.normalize(x, p, dims or None, eps),
        shaped(lambda r, s: [r.choice([2.0, 2.0, 1.0, 3.0]), r.dims(s), r.choice([1e-12, 0.7])], 1),
    ),
    "cosine_similarity": (
        F.cosine_similarity,
        lambda r: [r.smooth(s := r.shape(1)), r.smooth(r.part_of(s)), r.dim(s)],
    ),
}

# These take no real tensor, so they have no special values.
MAKERS = {
    "eye": (torch.eye, lambda r: [r.size(), r.size()]),
    "one_hot": (F.one_hot, lambda r: [r.indices(n := r.size(1), r.shape()), r.choice([n, -1])]),
    "linspace": (
        lambda *given: torch.linspace(*given, dtype=torch.float64),
        lambda r: [r.uniform(-5, 5), r.uniform(-5, 5), r.size()],
    ),
    "integer_linspace": (
        lambda *given: torch.linspace(*given, dtype=torch.int64),
        # These steps are exact, so that no value falls just short of an integer.
        lambda r: [r.uniform(-50, 50), r.choice([999.0, -3.5]), r.choice([0, 1, 2, 3, 9, 33])],
    ),
    "integer_operations": (
        integer_operations,
        lambda r: [r.indices(9, s := r.shape(1)), r.indices(6, r.part_of(s))],
    ),
}


class Numeric(unittest.TestCase):
    def test_values_and_gradients(self):
        check_operations(self, {**NUMERIC, **MAKERS})

    def test_nans_and_infinities(self):
        table = {**NUMERIC}
        del table["einsum"]  # Whether an infinity meets a 0 depends on the order of the sums.
        check_operations(self, table, ("double",), with_extremes)
