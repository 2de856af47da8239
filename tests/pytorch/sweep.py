"""Compares results and gradients on special values, element by element.

An element agrees if it is what PyTorch computes in the same type, or what PyTorch computes in
double, rounded. The tolerance is relative, so that a subnormal is not taken for 0.
"""

import dataclasses
import itertools
import math
import zlib

import torch

import peer
from cases import ROUNDS, Draw, expected_of, overflowed_alike, rounded

TOLERANCES = {"float": 2e-5, "bfloat16": 2e-2, "float16": 3e-3}


def special_values(type_name):
    limits = torch.finfo(peer.TYPES[type_name])
    least = limits.tiny * limits.eps
    sizes = [0, least, limits.tiny / 4, limits.tiny, 0.5, 1, 2, 3, 12, 100]
    sizes += by_range(limits, [1e-30, 1e-20, 1e20], [1e-4, 1e-3, 1e3])
    sizes += [limits.max / 2, limits.max, math.inf]
    values = [*sizes, *(-float(size) for size in sizes), math.nan]
    return torch.tensor(values, dtype=torch.float64).to(peer.TYPES[type_name]).double()


def sprinkled(*specials):
    def change(values, limits):
        choices = torch.tensor([pick(limits) for pick in specials], dtype=torch.float64)
        picked = choices[torch.randint(len(choices), values.shape)]
        return torch.where(torch.rand(values.shape) < 0.3, picked, values)

    return change


def by_range(limits, usual, in_float16):
    return usual if limits.max > 1e38 else in_float16


# Each changes the ordinary values of one tensor.
KINDS = {
    "zeros": sprinkled(lambda _: 0.0, lambda _: -0.0),
    "nan": sprinkled(lambda _: math.nan),
    "infinity": sprinkled(lambda _: math.inf, lambda _: -math.inf),
    "masked": sprinkled(lambda _: -math.inf),
    "limits": sprinkled(lambda limits: limits.max, lambda limits: limits.min),
    "subnormal": lambda values, limits: values * limits.tiny / 4,
    "tiny": lambda values, limits: values * by_range(limits, 1e-25, 1e-4),
    "huge": lambda values, limits: values * by_range(limits, 1e20, 1e3),
    "constant": lambda values, limits: torch.full_like(values, by_range(limits, 1000000.1, 1000.5)),
    "all zeros": lambda values, _: torch.zeros_like(values),
    "all masked": lambda values, _: torch.full_like(values, -math.inf),
    "all lowest": lambda values, limits: torch.full_like(values, limits.min),
}


@dataclasses.dataclass
class Case:
    name: str
    type_name: str
    kind: str  # A key of KINDS, "empty", or "grid" for every combination of the special values.
    function: object
    arguments: list

    def x(self, position=0):
        value = self.arguments[position]
        if isinstance(value, peer.Input):
            return value.values
        return torch.tensor(value, dtype=torch.float64)

    def __str__(self):
        return f"{self.name} in {self.type_name}, {self.kind}, {self.arguments}"


@dataclasses.dataclass
class Difference:
    case: Case
    key: str  # "out.0", "grad.0" and so on.
    ours: torch.Tensor
    theirs: torch.Tensor  # In the same type.
    exact: torch.Tensor  # In double, rounded.
    where: torch.Tensor

    def __str__(self):
        found = {"ours": self.ours, "PyTorch": self.theirs, "in double": self.exact}
        for position, value in enumerate(self.case.arguments):
            if isinstance(value, peer.Input) and value.values.shape == self.where.shape:
                found[f"argument {position}"] = value.values
        shown = (
            f"{label} [{' '.join(f'{value:.4g}' for value in values[self.where][:6].tolist())}]"
            for label, values in found.items()
        )
        return f"{self.key} of {self.case}, {int(self.where.sum())} elements: {', '.join(shown)}"


def is_real(value):
    return isinstance(value, peer.Input) and value.values.is_floating_point()


def grid_cases(name, function, settings, tensors, type_name):
    """`tensors` arguments take all combinations of the special values, and `settings` follow."""
    columns = torch.tensor(
        list(itertools.product(special_values(type_name).tolist(), repeat=tensors)),
        dtype=torch.float64,
    )
    for rest in settings:
        yield Case(name, type_name, "grid", function, [*map(peer.Input, columns.T), *rest])


def number_cases(name, function, type_name):
    """One operand takes all the special values, and the other is each of them as a number."""
    values = special_values(type_name)
    for number in [*values.tolist(), 1.5]:
        yield Case(name, type_name, "grid", function, [peer.Input(values), number])
        yield Case(name, type_name, "grid", function, [number, peer.Input(values)])


class EmptyDraw(Draw):
    def size(self, least=0):
        return max(least, self.choice([0, 0, 1, 3]))


class FullDraw(Draw):
    def size(self, least=0):
        return self.choice([1, 2, 3, 3, 5, 7])


def random_cases(name, function, draw_arguments, type_name):
    """One of the drawn tensors that have a gradient, mostly the first, gets special values."""
    limits = torch.finfo(peer.TYPES[type_name])
    for kind, number in itertools.product([*KINDS, "empty"], range(max(ROUNDS // 10, 1))):
        seed = zlib.crc32(f"{name} {type_name} {kind} {number}".encode())
        torch.manual_seed(seed)
        draw = (EmptyDraw if kind == "empty" else FullDraw)(seed)
        arguments = list(draw_arguments(draw))
        reals = [i for i, value in enumerate(arguments) if is_real(value) and not value.constant]
        if reals and kind != "empty":
            at = draw.choice([reals[0], draw.choice(reals)])
            values = KINDS[kind](arguments[at].values, limits)
            arguments[at] = dataclasses.replace(arguments[at], values=values)
        yield Case(name, type_name, kind, function, [rounded(a, type_name) for a in arguments])


def reference(case, change, change_weights=lambda weights: weights):
    arguments = {
        str(i): dataclasses.replace(value, values=change(value.values)) if is_real(value) else value
        for i, value in enumerate(case.arguments)
    }
    results = expected_of(lambda given: case.function(*given.values()), arguments, change_weights)
    return {key: value.detach() for key, value in results.items()}


def sensitivity(case, exact):
    """How far rounding errors of the tolerance's size move each element, as where terms cancel.

    Equal inputs move together, so a constant stays constant and a tie stays a tie.
    """
    step = TOLERANCES[case.type_name]

    def nudged(values):
        distinct, position = values.nan_to_num().unique(return_inverse=True)
        return values * (1 - step * torch.rand(distinct.shape, dtype=torch.float64)[position])

    moves = {key: torch.zeros(value.shape, dtype=torch.float64) for key, value in exact.items()}
    for _ in range(3):
        moved = reference(case, nudged, lambda w: w * (1 + step * torch.randn(w.shape)))
        for key, value in exact.items():
            move = (moved[key].double() - value.double()).abs().nan_to_num(0, 0)
            moves[key] = torch.maximum(moves[key], move)
    return moves


def agrees(ours, theirs, tolerance, checks_sign):
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    close = same | (theirs.isfinite() & ((ours - theirs).abs() <= tolerance))
    if not checks_sign:
        return close
    return close & ~((ours == 0) & (theirs == 0) & (ours.signbit() != theirs.signbit()))


def size_of_terms(case, key):
    """The size of the terms in a gradient that is 0 in theory, whatever the inputs are nudged by.

    That happens to a norm of two elements, to an RMS norm of one, and to uniform targets of uniform
    logits.
    """
    if key != "grad.0":
        return 0
    if case.name.endswith("_norm") and case.kind == "huge":
        return by_range(torch.finfo(peer.TYPES[case.type_name]), 1e-20, 1e-3)
    if case.name == "rms_norm" and case.kind == "constant" and set(case.arguments[1]) == {1}:
        return 1 / max(case.x().abs().max().item(), 1)
    return 0.1 if case.name in ("cross_entropy", "soft_cross_entropy") else 0


def differences(case):
    """The number of elements compared, and the differences. It is 0 if PyTorch refuses the case."""
    dtype = peer.TYPES[case.type_name]
    limits = torch.finfo(dtype)
    try:
        exact = reference(case, lambda values: values)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return 0, []
    try:
        theirs = reference(case, lambda values: values.to(dtype))
    except RuntimeError:  # PyTorch lacks the kernel in this type, or the type cannot hold a number.
        theirs = exact
    if case.name.startswith("conv_transpose") and 0 in exact["out.0"].shape[2:]:
        return 0, []  # lockstep refuses a result without pixels.
    ours = peer.ask(case.name, case.type_name, *case.arguments)
    count, found, moves = 0, [], None
    for key in sorted(ours.keys() | exact.keys()):
        absent = torch.zeros_like(ours.get(key, exact.get(key)))
        assert key.startswith("grad.") or (key in ours and key in exact), f"{key} of {case}"
        mine, same_type, wide = (side.get(key, absent) for side in (ours, theirs, exact))
        assert mine.shape == wide.shape, f"{key} of {case} has shape {mine.shape}"
        count += mine.numel()
        is_inexact = mine.is_floating_point()
        wide = wide.to(mine.dtype).double()
        if key.startswith("grad.") and dtype == torch.float16:
            wide = overflowed_alike(mine, wide)
        mine, same_type = mine.double(), same_type.double()
        size = wide.abs().nan_to_num(0, 0)
        if case.kind != "grid" and size.numel():
            size = size.max().clamp(min=size_of_terms(case, key))
        tolerance = (TOLERANCES[case.type_name] * size + 4 * limits.tiny * limits.eps) * is_inexact
        checks_sign = case.kind == "grid" and key.startswith("out.")

        def differing(tolerance):
            return ~(
                agrees(mine, same_type, tolerance, checks_sign)
                | agrees(mine, wide, tolerance, checks_sign)
            )

        where = differing(tolerance)
        if where.any() and is_inexact and case.kind != "grid" and key in exact:
            moves = moves or sensitivity(case, exact)
            where = differing(tolerance + 2 * moves[key].max())
        if where.any():
            found.append(Difference(case, key, mine, same_type, wide, where))
    return count, found
