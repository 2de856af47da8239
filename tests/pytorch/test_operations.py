"""Each table maps an operation to PyTorch's function, and to one that draws its arguments."""

import math
import operator
import unittest

import torch
import torch.nn.functional as F

from cases import check_operations, with_extremes


def one(r):
    return [r.reals()]


def positive(r):
    return [r.between(0.1, 4)]


def operands(r, draw=None):
    """Two tensors that broadcast, or one and a number."""
    shape = r.shape()
    pair = [(draw or r.reals)(r.part_of(shape)) for _ in range(2)]
    if r.random() < 0.3:
        pair[r.flag()] = r.choice([0.5, 1.0, 2.0, 3.0])
    return pair


def operands_and_mask(r):
    shape = r.shape()
    return (
        r.reals(r.part_of(shape)),
        r.choice([r.reals(r.part_of(shape)), 1.5]),
        r.mask(r.part_of(shape)),
    )


def on_tensors(function):
    return lambda *given: function(*(torch.as_tensor(x, dtype=torch.float64) for x in given))


def shaped(draw, least_dims=0, least=0):
    """A tensor, and then what `draw(r, shape)` gives."""

    def arguments(r):
        shape = r.shape(least_dims, least=least)
        return [r.reals(shape), *draw(r, shape)]

    return arguments


def along(draw):
    """A tensor, and then what `draw(r, dim, size)` gives for one of its dimensions."""

    def rest(r, shape):
        dim = r.dim(shape)
        return draw(r, dim, shape[dim])

    return shaped(rest, 1)


ELEMENTWISE = {
    **{
        name: (getattr(torch, name), one)
        for name in "relu tanh sigmoid exp sin cos erf sign abs square clone neg".split()
    },
    **{name: (getattr(torch, name), positive) for name in ("log", "log1p", "sqrt", "rsqrt")},
    **{
        name: (getattr(operator, name), operands)
        for name in "add sub mul eq ne lt le gt ge".split()
    },
    "silu": (F.silu, one),
    # By default PyTorch rounds it to x above 20, which double can tell.
    "softplus": (lambda x: F.softplus(x, threshold=40), lambda r: [r.between(-30, 30)]),
    "leaky_relu": (F.leaky_relu, lambda r: [r.reals(), r.choice([0.01, 0.0, -0.5, 2.0])]),
    "gelu": (
        lambda x, kind: F.gelu(x, approximate=kind),
        lambda r: [r.reals(), r.choice(["none", "tanh"])],
    ),
    "dropout": (
        F.dropout,
        lambda r: [r.reals(), *r.choice([(0.0, True), (1.0, True), (0.4, False)])],
    ),
    "clamp": (
        torch.clamp,
        lambda r: [r.reals(), *r.choice([(-0.5, 1.0), (None, 0.5), (0.0, None), (1.0, -1.0)])],
    ),
    "masked_fill": (
        torch.masked_fill,
        shaped(lambda r, s: [r.mask(r.part_of(s)), r.choice([2.0, -math.inf])]),
    ),
    "div": (operator.truediv, lambda r: operands(r, lambda shape: r.between(0.5, 3, shape))),
    "pow": (
        operator.pow,
        lambda r: r.choice(
            [
                operands(r, lambda shape: r.between(0.2, 2, shape)),
                [r.reals(), r.choice([0.0, 1.0, 2.0, 3.0])],
            ]
        ),
    ),
    "maximum": (on_tensors(torch.maximum), operands),
    "minimum": (on_tensors(torch.minimum), operands),
    "where": (lambda x, y, mask: torch.where(mask, x, y), operands_and_mask),
    "logic": (
        lambda a, b: [a & b, a | b, a ^ b, ~a],
        lambda r: [r.mask(s := r.shape()), r.mask(r.part_of(s))],
    ),
    "integers": (
        lambda a, b: [a * b - 3, abs(-a), (a > 1).sum()],
        lambda r: [r.indices(5, s := r.shape()), r.indices(1 << 40, r.part_of(s))],
    ),
    "arange": (
        lambda *bounds: torch.arange(*bounds, dtype=torch.float64),
        lambda r: r.choice([(0, r.size(), 1), (-1.5, r.size(), 0.3), (r.size(), 0, -0.25)]),
    ),
}


def topk_arguments(r):
    """Without ties, whose order PyTorch leaves open."""
    shape = r.shape(1, 2)
    while math.prod(shape) > 256:
        shape = r.shape(1, 2)
    dim = r.dim(shape)
    values = torch.randperm(math.prod(shape)).reshape(shape).double() / 16
    return r.laid_out(values), r.randint(0, shape[dim]), dim, r.flag()


def matmul_arguments(r):
    batch, rows, inner, columns = r.shape(0, 2), r.size(), r.size(), r.size()
    return (
        r.reals([inner] if r.random() < 0.2 else [*r.part_of(batch), rows, inner]),
        r.reals([inner] if r.random() < 0.2 else [*r.part_of(batch), inner, columns]),
    )


def spread_arguments(r):
    x, correction = r.smooth(shape := r.shape()), r.choice([0, 1, 1, 2])
    dims = r.dims(shape)
    # With no degree of freedom the result is not finite, and its gradient means nothing.
    x.constant = math.prod([shape[d] for d in dims] or shape) <= correction
    return x, dims, correction, r.flag()


over_dims = shaped(lambda r, s: [r.dims(s), r.flag()])
over_one_dim = shaped(lambda r, s: [r.dim(s), r.flag()])
over_dim_or_all = shaped(lambda r, s: [r.maybe(r.dim(s)), r.flag()])

REDUCTIONS = {
    **{name: (getattr(torch, name), over_dims) for name in ("sum", "mean", "amax", "amin")},
    "logsumexp": (
        lambda x, dims, keep: x.logsumexp(dims or list(range(max(x.dim(), 1))), keep),
        over_dims,
    ),
    "max": (torch.max, one),
    "min": (torch.min, one),
    "batch_sum": (torch.sum, one),
    "batch_mean": (torch.mean, one),
    "max_along": (torch.max, over_one_dim),
    "min_along": (torch.min, over_one_dim),
    "argmax": (torch.argmax, over_dim_or_all),
    "argmin": (torch.argmin, over_dim_or_all),
    "topk": (torch.topk, topk_arguments),
    "var": (
        lambda x, dims, c, keep: x.var(dims or None, correction=c, keepdim=keep),
        spread_arguments,
    ),
    "stddev": (
        lambda x, dims, c, keep: x.std(dims or None, correction=c, keepdim=keep),
        spread_arguments,
    ),
    "norm": (
        lambda x, p, dims, keep: torch.linalg.vector_norm(x, p, dims or None, keep),
        shaped(
            lambda r, s: [r.choice([2, 2, 1, 0, 3, 1.5, math.inf, -math.inf]), r.dims(s), r.flag()]
        ),
    ),
    "softmax": (torch.softmax, shaped(lambda r, s: [r.dim(s)])),
    "log_softmax": (torch.log_softmax, shaped(lambda r, s: [r.dim(s)])),
}

PRODUCTS = {
    "matmul": (torch.matmul, matmul_arguments),
    "linear": (
        F.linear,
        lambda r: [
            r.reals([*r.shape(0, 3), inner := r.size()]),
            r.reals([outer := r.size(), inner]),
            r.maybe(r.reals([outer])),
        ],
    ),
}


def new_shape(r, shape):
    sizes = r.sample(shape, len(shape)) + [1] * r.flag()
    if len(sizes) > 1 and r.flag():
        sizes[:2] = [sizes[0] * sizes[1]]
    if sizes and r.flag():
        sizes[r.dim(sizes)] = -1
    return [sizes]


def cat_arguments(r):
    shape = r.shape(1)
    dim = r.randrange(len(shape))
    parts = [r.reals([*shape[:dim], r.size(), *shape[dim + 1 :]]) for _ in range(r.randint(1, 4))]
    return [dim - len(shape) * r.flag(), *parts]


def gather_index(r, shape):
    dim = r.dim(shape)
    sizes = [r.randint(min(size, 1), size) for size in shape]
    sizes[dim] = r.size()
    return dim, r.indices(shape[dim], sizes)


SHAPES = {
    "reshape": (torch.reshape, shaped(new_shape)),
    "flatten": (torch.flatten, shaped(lambda r, s: [r.dim(s), r.choice([-1, r.dim(s)])])),
    "squeeze": (
        lambda x, dims: x.squeeze() if dims is None else x.squeeze(dims),
        shaped(lambda r, s: [r.maybe(r.dims(s))]),
    ),
    "unsqueeze": (torch.unsqueeze, shaped(lambda r, s: [r.dim([*s, 1])])),
    "permute": (
        torch.permute,
        shaped(lambda r, s: [[d - len(s) * r.flag() for d in r.sample(range(len(s)), len(s))]]),
    ),
    "transpose": (torch.transpose, shaped(lambda r, s: [r.dim(s), r.dim(s)])),
    "expand": (
        torch.Tensor.expand,
        shaped(
            lambda r, s: [r.shape(0, 1) + [r.size() if n == 1 else r.choice([n, -1]) for n in s]]
        ),
    ),
    "expand_as": (
        torch.Tensor.expand_as,
        lambda r: [r.reals(r.part_of(s := r.shape())), r.reals(s)],
    ),
    "narrow": (
        torch.narrow,
        along(
            lambda r, dim, n: [
                dim,
                (start := r.randint(0, n)) - n * (r.flag() and start < n),
                r.randint(0, n - start),
            ]
        ),
    ),
    "select": (torch.select, along(lambda r, dim, n: [dim, r.randint(-n, max(n - 1, 0))])),
    "split": (torch.split, along(lambda r, dim, n: [r.size(), dim])),
    "split_sizes": (
        torch.split,
        along(lambda r, dim, n: [[first := r.randint(0, n), 0, n - first], dim]),
    ),
    "unbind": (torch.unbind, along(lambda r, dim, n: [dim])),
    "tril": (torch.tril, shaped(lambda r, s: [r.randint(-3, 3)], 2)),
    "triu": (torch.triu, shaped(lambda r, s: [r.randint(-3, 3)], 2)),
    "chunk": (torch.chunk, along(lambda r, dim, n: [r.size(1), dim])),
    "cat": (lambda dim, *parts: torch.cat(parts, dim), cat_arguments),
    "stack": (
        lambda dim, *parts: torch.stack(parts, dim),
        lambda r: [r.dim([*(s := r.shape()), 1]), *(r.reals(s) for _ in range(r.randint(1, 3)))],
    ),
    "gather": (torch.gather, shaped(gather_index, 1)),
    "index_select": (
        torch.index_select,
        along(lambda r, dim, n: [dim, r.indices(n, r.shape(0, 1))]),
    ),
    "embedding": (
        F.embedding,
        lambda r: [
            r.indices(n := r.size(1), r.shape(0, 3)),
            r.reals([n, r.size()]),
            r.maybe(r.randrange(-n, n)),
        ],
    ),
}


class Operations(unittest.TestCase):
    def test_elementwise(self):
        check_operations(self, ELEMENTWISE)

    def test_nans_and_infinities(self):
        table = {**ELEMENTWISE, **REDUCTIONS}
        del table["topk"]  # They would tie.
        check_operations(self, table, ("double",), with_extremes)

    def test_cast(self):
        check_operations(self, {"cast": (torch.Tensor.float, one)})

    def test_reductions(self):
        check_operations(self, REDUCTIONS)

    def test_products(self):
        check_operations(self, PRODUCTS, ("double", "float", "tf32", "bfloat16", "float16"))

    def test_shapes(self):
        check_operations(self, SHAPES)
