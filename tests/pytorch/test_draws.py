"""A seed does not give PyTorch's numbers, so draws are compared by their distributions."""

import math
import unittest
import warnings

import torch
from torch.nn import init

import peer

N = 20000
ROWS = torch.zeros(N, 2, dtype=torch.float64)
FEW = torch.tensor([0, 5, 0, 1, 2, 0.5], dtype=torch.float64)
MANY = (torch.arange(600.0, dtype=torch.float64) % 7) ** 3 * (torch.arange(600) > 90)


def permutations(x, count):
    return torch.stack([torch.randperm(len(x)) for _ in range(count)])


# PyTorch's function, and lists of arguments. Each row of a result is one observation.
DRAWS = {
    "randint": (torch.randint, [(-3, 4, [N, 2]), (5, 6, [N]), (2**40, 2**50, [N])]),
    "randint_like": (torch.randint_like, [(ROWS, -2, 9)]),
    "randint_rows": (
        lambda x, low, high, tail: torch.randint(low, high, [len(x), *tail]),
        [(ROWS, 0, 1000, []), (ROWS, 1, 3, [2])],
    ),
    "randperm": (permutations, [(FEW[:4], 5000), (FEW[:1], 9)]),
    "randperm_rows": (permutations, [(FEW[:5], 5000)]),
    "bernoulli": (torch.bernoulli, [((FEW / 5).expand(N, -1),), (ROWS, 0.3), (ROWS, 1.0)]),
    "bernoulli_rows": (
        lambda x, p, tail: torch.bernoulli(torch.empty(len(x), *tail), p),
        [(ROWS, 0.8, [3])],
    ),
    "multinomial": (
        torch.multinomial,
        [
            (FEW.expand(N, -1), 1, False),
            (FEW.expand(N, -1), 4, False),
            (FEW.expand(N, -1), 3, True),
            (MANY, N, True),
            (MANY.expand(2000, -1), 2, False),
        ],
    ),
    "multinomial_rows": (
        lambda x, p, *others: torch.multinomial(p.expand(len(x), -1), *others),
        [(ROWS, FEW, 2, False), (ROWS, FEW, 2, True)],
    ),
    "Beta": (
        lambda a, b, shape: torch.distributions.Beta(*torch.tensor([a, b]).double()).sample(shape),
        [(0.2, 0.2, [N]), (1, 1, [N, 2]), (0.5, 3, [N]), (40, 7, [N])],
    ),
    "trunc_normal_": (
        lambda x, *others: init.trunc_normal_(x.clone(), *others),
        [(ROWS, *each) for each in ([0, 1, -2, 2], [0, 0.02, -2, 2], [1, 2, 1, 2], [0, 1, -6, -5])],
    ),
}


def distance(a, b):
    """The greatest gap between two samples' cumulative distributions, as in Kolmogorov-Smirnov."""
    a, b = a.sort().values, b.sort().values
    points = torch.cat([a, b])
    ranks = [torch.searchsorted(each, points, right=True) / len(each) for each in (a, b)]
    return (ranks[0] - ranks[1]).abs().max().item()


class Draws(unittest.TestCase):
    def test_distributions(self):
        torch.manual_seed(0)
        for name, (function, cases) in DRAWS.items():
            for number, arguments in enumerate(cases):
                with warnings.catch_warnings(action="ignore"):
                    theirs = function(*arguments)
                for type_name in ("double", "float", "bfloat16", "float16"):
                    with self.subTest(name=name, case=number, type=type_name):
                        self.compare(peer.ask(name, type_name, *arguments)["out.0"], theirs)

    def compare(self, ours, theirs):
        self.assertEqual(ours.shape, theirs.shape)
        self.assertEqual(ours.is_floating_point(), theirs.is_floating_point())
        theirs = theirs.to(ours.dtype)
        if ours.is_floating_point() and 0 < ours.min() and ours.max() < 1:
            # Beta's values stay below 1 after rounding, and as in PyTorch are never subnormal.
            limits = torch.finfo(ours.dtype)
            theirs = theirs.clamp(limits.tiny, 1 - limits.eps / 2)
        ours, theirs = (x.double().reshape(len(x), -1) for x in (ours, theirs))
        # Each column alone, and a sum that shows how they depend on each other.
        columns = ours.size(1)
        for weights in [*torch.eye(columns), 3.0 ** torch.arange(columns)]:
            gap = distance(ours @ weights.double(), theirs @ weights.double())
            self.assertLess(gap, 2.5 * math.sqrt(2 / len(ours)))  # By chance once in 100,000.

    def test_multinomial_never_draws_a_zero(self):
        self.assertTrue(MANY[peer.ask("multinomial", "float", MANY, N, True)["out.0"]].all())

    def test_orthogonal(self):
        for shape in ([1, 1], [1, 7], [7, 1], [33, 33], [20, 2, 3], [5, 3, 2, 2], [0, 3]):
            tolerances = {"double": 1e-14, "float": 1e-6, "bfloat16": 2e-2, "float16": 3e-3}
            for type_name, tolerance in tolerances.items():
                blank = torch.zeros(shape, dtype=torch.float64)
                ours = peer.ask("orthogonal_", type_name, blank, 1.5)["out.0"]
                singular_values = [
                    torch.linalg.svdvals(x.double().flatten(1))
                    for x in (ours, init.orthogonal_(blank, 1.5))
                ]
                peer.assert_close(*singular_values, tolerance, f"{shape} of {type_name}")
