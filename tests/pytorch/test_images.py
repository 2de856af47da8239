"""Convolutions, pooling, norms, padding and interpolation."""

import unittest

import torch.nn.functional as F

from cases import check_operations, with_extremes


def image(r, channels=None):
    return r.batch(r.size(1) if channels is None else channels, *r.pair(1, 9))


def conv_arguments(r, spatial):
    groups = r.choice([1, 1, 2, 3])
    inputs, outputs = r.size(1), r.size(1)
    sizes = (lambda least, most: r.pair(least, most)) if spatial == 2 else r.randint
    return (
        r.batch(groups * inputs, *r.pair(2, 9)[:spatial]),
        r.reals([groups * outputs, inputs, *r.pair(1, 3)[:spatial]]),
        r.maybe(r.reals([groups * outputs])),
        sizes(1, 3),
        sizes(0, 2),
        sizes(1, 2),
        groups,
    )


def transposed_arguments(r):
    groups = r.choice([1, 1, 2])
    inputs, outputs, stride = r.size(1), r.size(1), r.pair(1, 3)
    return (
        image(r, groups * inputs),
        r.reals([groups * inputs, outputs, *r.pair(1, 4)]),
        r.maybe(r.reals([groups * outputs])),
        stride,
        r.pair(0, 2),
        [r.randrange(step) for step in stride],
        groups,
        r.pair(1, 2),
    )


def window(r):
    """A pooling's kernel, stride and padding."""
    kernel = r.pair(1, 4)
    return kernel, r.pair(1, 3), [r.randint(0, size // 2) for size in kernel]


def max_pool_arguments(r):
    """A dilated window could miss a tiny image, and PyTorch then puts its gradient out of bounds."""
    dilation = r.pair(1, 2)
    return (
        r.batch(r.size(1), *(r.randint(least, 9) for least in dilation)),
        *window(r),
        dilation,
        r.flag(),
    )


def grouped(r):
    """An input, its groups and its channels. For an empty group, PyTorch's gradients are NaN."""
    groups = r.randint(1, 3)
    channels = groups * r.size(1)
    return r.reals([r.size(), channels, *r.shape(0, 2, least=1)]), groups, channels


def group_norm_arguments(r):
    x, groups, channels = grouped(r)
    return x, groups, r.maybe(r.reals([channels])), r.maybe(r.reals([channels])), 0.05


def pad_arguments(r):
    if r.flag():
        shape = r.shape(1)
        amounts = [r.randint(-1, 3) for _ in range(2 * r.randint(1, len(shape)))]
        return r.reals(shape), amounts, "constant", r.maybe(1.5)
    spatial = r.randint(1, 2)
    return (
        r.batch(r.size(1), *r.pair(1, 6)[:spatial]),
        [r.randint(0, 3) for _ in range(2 * spatial)],
        r.choice(["reflect", "replicate", "circular"]),
        None,
    )


def interpolate_arguments(r):
    sizes = r.shape(1, 3, least=1)
    x = r.reals([r.size(), r.size(1), *sizes])
    return (
        (x, [r.size(1) for _ in sizes], None)
        if r.flag()
        else (x, None, r.choice([2.0, 1.5, 0.7, 3.0, 1.0]))
    )


def batch_norm(x, mean, variance, *rest):
    return [F.batch_norm(x, mean, variance, *rest), *([] if mean is None else [mean, variance])]


def batch_norm_arguments(r):
    channels, training = [r.size(1)], r.flag()
    running = [r.reals(channels, True), r.between(0.5, 2, channels, True)]
    return (
        r.reals([r.size(), *channels, *r.shape(0, 2)]),
        *(running if not training or r.flag() else [None, None]),
        r.maybe(r.reals(channels)),
        r.maybe(r.reals(channels)),
        training,
        0.3,
        0.05,
    )


CONVOLUTIONS = {
    "conv1d": (F.conv1d, lambda r: conv_arguments(r, 1)),
    "conv2d": (F.conv2d, lambda r: conv_arguments(r, 2)),
    "conv_transpose2d": (F.conv_transpose2d, transposed_arguments),
}

WINDOWS = {
    "max_pool2d": (F.max_pool2d, max_pool_arguments),
    "avg_pool2d": (
        F.avg_pool2d,
        lambda r: [image(r), *window(r), r.flag(), r.flag(), r.choice([None, None, 3])],
    ),
    "adaptive_avg_pool2d": (F.adaptive_avg_pool2d, lambda r: [image(r), (r.size(1), r.size(1))]),
    "pad": (F.pad, pad_arguments),
    "interpolate": (F.interpolate, interpolate_arguments),
}

NORMS = {
    "batch_norm": (batch_norm, batch_norm_arguments),
    "layer_norm": (
        F.layer_norm,
        lambda r: [
            r.reals(r.shape(0, 2) + (s := r.shape(1, 2))),
            s,
            r.maybe(r.reals(s)),
            r.maybe(r.reals(s)),
            0.05,
        ],
    ),
    "rms_norm": (
        F.rms_norm,
        lambda r: [r.reals(r.shape(0, 2) + (s := r.shape(1, 2))), s, r.maybe(r.reals(s)), 0.05],
    ),
    "group_norm": (F.group_norm, group_norm_arguments),
}


class Images(unittest.TestCase):
    def test_convolutions(self):
        check_operations(self, CONVOLUTIONS, ("double", "float", "tf32", "bfloat16", "float16"))

    def test_windows(self):
        check_operations(self, WINDOWS)
        check_operations(self, WINDOWS, ("double",), with_extremes)

    def test_norms(self):
        check_operations(self, NORMS)
