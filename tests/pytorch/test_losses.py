import unittest

import torch.nn.functional as F

from cases import check_operations


def reduction(r):
    return r.choice(["mean", "sum", "none"])


def by_name(function, *names):
    """PyTorch's deprecated options stand between the ones that matter."""
    return lambda x, target, *options: function(x, target, **dict(zip(names, options)))


def distance_arguments(r):
    return r.reals(shape := r.shape()), r.reals(shape), reduction(r)


def binary_arguments(r):
    shape = r.shape()
    weight, pos_weight = (r.maybe(r.between(0.2, 2, r.part_of(shape), True)) for _ in range(2))
    return r.reals(shape), r.between(0, 1, shape), weight, reduction(r), pos_weight


def class_arguments(r, soft=False):
    classes = r.size(1)
    places = r.shape(0, 3)
    scores = [*places[:1], classes, *places[1:]]
    return (
        r.reals(scores),
        r.between(0, 1, scores) if soft else r.indices(classes, places),
        r.maybe(r.between(0.2, 2, [classes], True)),
        -100 if soft else r.choice([-100, 0, 1]),
        reduction(r),
        r.choice([0.0, 0.2, 1.0]),
    )


cross_entropy = by_name(F.cross_entropy, "weight", "ignore_index", "reduction", "label_smoothing")

LOSSES = {
    "mse_loss": (by_name(F.mse_loss, "reduction"), distance_arguments),
    "l1_loss": (by_name(F.l1_loss, "reduction"), distance_arguments),
    "smooth_l1_loss": (
        by_name(F.smooth_l1_loss, "reduction", "beta"),
        lambda r: [*distance_arguments(r), r.choice([1.0, 0.5, 0.0])],
    ),
    "binary_cross_entropy_with_logits": (
        by_name(F.binary_cross_entropy_with_logits, "weight", "reduction", "pos_weight"),
        binary_arguments,
    ),
    "nll_loss": (by_name(F.nll_loss, "weight", "ignore_index", "reduction"), class_arguments),
    "cross_entropy": (cross_entropy, class_arguments),
    "soft_cross_entropy": (cross_entropy, lambda r: class_arguments(r, soft=True)),
    "accuracy": (
        lambda x, y: (x.argmax(min(1, x.dim() - 1)) == y).double().mean(),
        lambda r: class_arguments(r)[:2],
    ),
}


class Losses(unittest.TestCase):
    def test_losses(self):
        check_operations(self, LOSSES)
