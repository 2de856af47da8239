"""Draws random arguments, and compares results and gradients on them.

PyTorch always works in double, on inputs that the type under test holds exactly.
"""

import dataclasses
import math
import os
import random
import warnings
import zlib

import torch

import peer

TOLERANCES = {"double": 1e-10, "float": 1e-4, "tf32": 1e-2, "bfloat16": 4e-2, "float16": 5e-3}
ROUNDS = int(os.environ.get("LOCKSTEP_TEST_ROUNDS", 60))


class Draw(random.Random):
    def flag(self):
        return self.random() < 0.5

    def maybe(self, value):
        return value if self.flag() else None

    def size(self, least=0):
        """Mostly small, often 1, sometimes 0, and sometimes longer than a vector register."""
        return max(least, self.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 5, 7, 19]))

    def shape(self, least_dims=0, most_dims=4, least=0):
        return [self.size(least) for _ in range(self.randint(least_dims, most_dims))]

    def pair(self, least, most):
        return self.randint(least, most), self.randint(least, most)

    def dim(self, shape):
        return self.randrange(-max(len(shape), 1), max(len(shape), 1))

    def dims(self, shape):
        chosen = self.sample(range(len(shape)), self.randint(0, len(shape)))
        return [d - len(shape) * self.flag() for d in chosen]

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        return [
            self.choice([size, size, 1])
            for size in shape[self.choice([0, 0, self.randint(0, len(shape))]) :]
        ]

    def laid_out(self, values, constant=False):
        return peer.Input(
            values, self.choice(["plain", "transposed", "channels_last", "strided"]), constant
        )

    def reals(self, shape=None, constant=False):
        """One tensor in four is coarse, so that it has ties and lies on the kinks of functions."""
        values = torch.randn(self.shape() if shape is None else shape, dtype=torch.float64)
        return self.laid_out((2 * values).round() / 2 if self.random() < 0.25 else values, constant)

    def smooth(self, shape):
        return self.laid_out(torch.randn(shape, dtype=torch.float64))

    def between(self, low, high, shape=None, constant=False):
        values = torch.rand(self.shape() if shape is None else shape, dtype=torch.float64)
        return self.laid_out(low + (high - low) * values, constant)

    def indices(self, bound, shape):
        return self.laid_out(torch.randint(max(bound, 1), shape))

    def mask(self, shape):
        return self.laid_out(torch.rand(shape) < 0.5)

    def batch(self, channels, *sizes):
        """With a batch dimension, or now and then without."""
        return self.reals([self.size(), channels, *sizes][self.random() < 0.2 :])


def rounded(value, type_name):
    if not isinstance(value, peer.Input) or not value.values.is_floating_point():
        return value
    return dataclasses.replace(value, values=value.values.to(peer.TYPES[type_name]).double())


def with_extremes(value):
    """With NaNs, infinities and zeros among its elements, and no gradient."""
    if not isinstance(value, peer.Input) or not value.values.is_floating_point():
        return value
    extremes = torch.tensor([math.nan, math.inf, -math.inf, 0, -128, 1024], dtype=torch.float64)
    shape = value.values.shape
    values = torch.where(
        torch.rand(shape) < 0.2, extremes[torch.randint(len(extremes), shape)], value.values
    )
    return peer.Input(values, value.layout, constant=True)


def flat(results):
    return [results] if torch.is_tensor(results) else [y for part in results for y in flat(part)]


def loss_weights(count, number):
    return (7 * torch.arange(count) + 3 * number) % 11 / 4 - 1.125


def expected_of(function, arguments, change_weights=lambda weights: weights):
    """What request.hpp replies: `function`'s results, and the gradients of their weighted sum."""
    leaves = {
        key: value.values.clone().requires_grad_(
            value.values.is_floating_point() and not value.constant
        )
        for key, value in arguments.items()
        if isinstance(value, peer.Input)
    }
    outputs = flat(function({**arguments, **leaves}))
    terms = [
        (y.flatten().double() * change_weights(loss_weights(y.numel(), number))).sum()
        for number, y in enumerate(outputs)
        if y.requires_grad
    ]
    if terms:
        sum(terms).backward()
    return {
        **{f"out.{number}": y for number, y in enumerate(outputs)},
        **{f"grad.{key}": leaf.grad for key, leaf in leaves.items() if leaf.grad is not None},
    }


def overflowed_alike(ours, exact):
    """A leaf's gradient is float, but is infinite if it overflowed float16 on the way there."""
    return torch.where(ours.isinf() & (ours == exact.half()), ours.double(), exact)


def compare(ours, theirs, tolerance):
    for key in sorted(ours.keys() | theirs.keys(), reverse=True):
        if key.startswith("grad.") and (key not in ours or key not in theirs):
            assert not ours.get(key, theirs.get(key)).any(), (
                f"{key} is absent on one side, and not zero"
            )
        else:
            assert key in ours and key in theirs, f"{key} is absent on one side"
            peer.assert_close(ours[key], theirs[key], tolerance, key)


def run_cases(test, name, types, make_case):
    """`make_case(draw, type_name)` gives the request's arguments, and what computes PyTorch's reply."""
    for type_name in types:
        with test.subTest(name=name, type=type_name), warnings.catch_warnings(action="ignore"):
            rounds = ROUNDS if type_name == "double" else ROUNDS // 4
            compared = 0
            for number in range(rounds):
                seed = zlib.crc32(f"{name} {type_name} {number}".encode())
                torch.manual_seed(seed)
                arguments, reference = make_case(Draw(seed), type_name)
                try:
                    theirs = reference()
                except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
                    theirs = None  # lockstep may refuse it too, or not, but must not crash.
                try:
                    ours = peer.ask(name, type_name, **arguments)
                    if theirs is not None:
                        for key in ours.keys() & theirs.keys() if type_name == "float16" else ():
                            if key.startswith("grad."):
                                theirs[key] = overflowed_alike(ours[key], theirs[key])
                        compare(ours, theirs, TOLERANCES[type_name])
                        compared += 1
                except (peer.Refused, AssertionError) as error:
                    if theirs is not None or not isinstance(error, peer.Refused):
                        raise AssertionError(f"case {number}, {arguments}: {error}") from None
            test.assertGreater(compared, rounds // 4, "PyTorch refuses too many of the cases")


def check_operations(
    test, table, types=("double", "float", "bfloat16", "float16"), change=lambda value: value
):
    """`table` maps a name to PyTorch's function, and to one that draws its arguments."""
    for name, (function, draw_arguments) in table.items():

        def make_case(draw, type_name):
            arguments = {
                str(i): rounded(change(value), type_name)
                for i, value in enumerate(draw_arguments(draw))
            }
            return arguments, lambda: expected_of(
                lambda given: function(*given.values()), arguments
            )

        run_cases(test, name, types, make_case)
