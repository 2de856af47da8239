"""Layers over signals and volumes, instance norm, pixel shuffle and dropout of channels."""

import functools
import unittest

import torch.nn.functional as F
import torchvision

from cases import check_operations, run_cases, with_extremes
from test_layers import layer_case


def sizes(r, spatial, least, most):
    return [r.randint(least, most) for _ in range(spatial)]


def setting(r, spatial, least, most):
    """One number for all dimensions, or one for each."""
    return r.randint(least, most) if r.random() < 0.3 else sizes(r, spatial, least, most)


def planes(r, spatial, least=1, channels=None):
    return r.batch(channels or r.size(1), *sizes(r, spatial, least, 7))


def channels_and_groups(r):
    """Those of one group. One case in four is depthwise."""
    return (1, 1, r.size(2)) if r.random() < 0.25 else (r.size(1), r.size(1), r.choice([1, 1, 2]))


def conv3d_arguments(r):
    inputs, outputs, groups = channels_and_groups(r)
    return (
        planes(r, 3, 3, groups * inputs),
        r.reals([groups * outputs, inputs, *sizes(r, 3, 1, 3)]),
        r.maybe(r.reals([groups * outputs])),
        setting(r, 3, 1, 3),
        setting(r, 3, 0, 2),
        setting(r, 3, 1, 2),
        groups,
    )


def large_conv3d_arguments(r):
    """On the CPU these take several chunks of slices, and Winograd's method."""
    x = r.smooth([2, 16, *sizes(r, 1, 5, 6), *sizes(r, 2, 17, 20)])
    return x, r.smooth([16, 16, 3, 3, 3]), r.smooth([16]), [r.randint(1, 2), 1, 1], 1, 1, 1


def transposed_settings(r, spatial):
    """The stride, padding, output padding and dilation."""
    stride, dilation = sizes(r, spatial, 1, 3), sizes(r, spatial, 1, 2)
    added = [r.randrange(max(pair)) for pair in zip(stride, dilation)]
    return stride, setting(r, spatial, 0, 1), added, dilation


def transposed_arguments(spatial, r):
    inputs, outputs, groups = channels_and_groups(r)
    *settings, dilation = transposed_settings(r, spatial)
    return (
        planes(r, spatial, 3, groups * inputs),
        r.reals([groups * inputs, outputs, *sizes(r, spatial, 1, 3)]),
        r.maybe(r.reals([groups * outputs])),
        *settings,
        groups,
        dilation,
    )


def window(r, spatial):
    kernel = sizes(r, spatial, 1, 3)
    return kernel, r.maybe(setting(r, spatial, 1, 3)), [r.randint(0, k // 2) for k in kernel]


def max_pool_arguments(spatial, r):
    return planes(r, spatial, 2), *window(r, spatial), setting(r, spatial, 1, 2), r.flag()


def avg_pool_arguments(spatial, r):
    divisor = [r.maybe(3)] if spatial == 3 else []
    return planes(r, spatial, 3), *window(r, spatial), r.flag(), r.flag(), *divisor


def with_default_stride(function):
    return lambda x, kernel, stride, *rest: function(x, kernel, stride or kernel, *rest)


def adaptive_arguments(spatial, r):
    if spatial == 1 and r.random() < 0.3:
        return r.batch(r.size(1), r.randint(130, 200)), r.randint(1, 2)
    return planes(r, spatial), setting(r, spatial, 1, 5)


def shuffle_arguments(r):
    factor = r.randint(1, 3)
    return r.reals([*r.shape(0, 2, least=1), r.size(1) * factor**2, *r.pair(1, 4)]), factor


def unshuffle_arguments(r):
    factor = r.randint(1, 3)
    image = [factor * size for size in r.pair(1, 4)]
    return r.reals([*r.shape(0, 2, least=1), r.size(1), *image]), factor


def pad_arguments(r):
    spatial = r.randint(1, 3)
    mode = r.choice(["reflect", "replicate", "circular"])
    if r.random() < 0.25:
        return r.reals([2, 2, 13, 14]), sizes(r, 4, 6, 12), mode
    return planes(r, spatial, 4), sizes(r, 2 * spatial, -1, 3), mode


def instance_norm(x, mean, variance, *rest):
    return [F.instance_norm(x, mean, variance, *rest), *([] if mean is None else [mean, variance])]


def instance_norm_arguments(r):
    channels, uses_input = [r.size(1)], r.random() < 0.7
    running = [r.reals(channels, True), r.between(0.5, 2, channels, True)]
    return (
        r.reals([r.size(1), *channels, *r.shape(1, 3, least=1)]),
        *(running if not uses_input or r.flag() else [None, None]),
        r.maybe(r.reals(channels)),
        r.maybe(r.reals(channels)),
        uses_input,
        0.3,
        0.05,
    )


def certain(r):
    """A probability and a training flag with which nothing is left to chance."""
    return r.choice([(0.0, True), (1.0, True), (0.5, False)])


def depth_arguments(r):
    p, training = certain(r)
    return r.reals(r.shape(1)), p, r.choice(["row", "batch"]), training


def layers(name, dims, draw):
    return {f"{name}{d}d": functools.partial(draw, d) for d in dims}


def family(name, dims, draw, wrap=lambda function: function):
    return {
        key: (wrap(getattr(F, key)), arguments)
        for key, arguments in layers(name, dims, draw).items()
    }


CONVOLUTIONS = {
    "conv3d": (F.conv3d, conv3d_arguments),
    **family("conv_transpose", (1, 3), transposed_arguments),
}

WINDOWS = {
    **family("max_pool", (1, 3), max_pool_arguments),
    **family("avg_pool", (1, 3), avg_pool_arguments, with_default_stride),
    **family("adaptive_avg_pool", (1, 3), adaptive_arguments),
    **family("adaptive_max_pool", (1, 2, 3), adaptive_arguments),
    "pixel_shuffle": (F.pixel_shuffle, shuffle_arguments),
    "pixel_unshuffle": (F.pixel_unshuffle, unshuffle_arguments),
    "pad_and_crop": (F.pad, pad_arguments),
}

NORMS = {"instance_norm": (instance_norm, instance_norm_arguments)}

DROPOUTS = {
    **family("dropout", (1, 2, 3), lambda spatial, r: (planes(r, spatial), *certain(r))),
    "stochastic_depth": (torchvision.ops.stochastic_depth, depth_arguments),
    "StochasticDepth": (
        lambda x, p, mode, training: torchvision.ops.StochasticDepth(p, mode).train(training)(x),
        depth_arguments,
    ),
}

OPERATIONS = {**CONVOLUTIONS, **WINDOWS, **NORMS, **DROPOUTS}


def conv3d_layer(r):
    inputs, outputs, groups = channels_and_groups(r)
    numbers = setting(r, 3, 1, 2), setting(r, 3, 0, 2)
    stride, padding = r.choice([numbers, (1, "same"), (1, "valid")])
    mode = r.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    kernel, dilation = setting(r, 3, 1, 3), setting(r, 3, 1, 2)
    channels = groups * inputs, groups * outputs
    return (
        [*channels, kernel, stride, padding, dilation, groups, r.flag(), mode],
        planes(r, 3, 4, groups * inputs),
    )


def transposed_layer(spatial, r):
    inputs, outputs, groups = channels_and_groups(r)
    *settings, dilation = transposed_settings(r, spatial)
    kernel = setting(r, spatial, 1, 3)
    return (
        [groups * inputs, groups * outputs, kernel, *settings, groups, r.flag(), dilation],
        planes(r, spatial, 3, groups * inputs),
    )


def norm_layer(spatial, r):
    channels = r.size(1)
    shape = [r.size(1), channels, *sizes(r, spatial, 2, 4)]
    return [channels, 0.05, 0.3, r.flag(), r.flag()], r.reals(shape[r.random() < 0.2 :])


def max_pool_layer(spatial, r):
    x, *settings, ceil_mode = max_pool_arguments(spatial, r)
    return [*settings, False, ceil_mode], x


def as_layer(draw):
    """Turns what draws a function's arguments into what draws a layer's, and its input."""

    def layer(*given):
        x, *settings = draw(*given)
        return settings, x

    return layer


def pad_layer(r):
    return [r.choice([r.randint(0, 2), sizes(r, 4, -1, 3)])], planes(r, 2, 4)


LAYERS = {
    "Conv3d": conv3d_layer,
    **layers("ConvTranspose", (1, 3), transposed_layer),
    **layers("BatchNorm", (3,), norm_layer),
    **layers("InstanceNorm", (1, 2, 3), norm_layer),
    **layers("MaxPool", (1, 3), max_pool_layer),
    **layers("AvgPool", (1, 3), as_layer(avg_pool_arguments)),
    **layers("AdaptiveAvgPool", (1, 3), as_layer(adaptive_arguments)),
    **layers("AdaptiveMaxPool", (1, 2, 3), as_layer(adaptive_arguments)),
    **layers("Dropout", (1, 2, 3), lambda spatial, r: ([r.choice([0.0, 1.0])], planes(r, spatial))),
    "PixelShuffle": as_layer(shuffle_arguments),
    "PixelUnshuffle": as_layer(unshuffle_arguments),
    "ReflectionPad2d": pad_layer,
    "ReplicationPad2d": pad_layer,
}


class Spatial(unittest.TestCase):
    def test_convolutions(self):
        check_operations(self, CONVOLUTIONS, ("double", "float", "tf32", "bfloat16", "float16"))
        check_operations(self, {"conv3d": (F.conv3d, large_conv3d_arguments)}, ("float",))

    def test_windows(self):
        check_operations(self, WINDOWS)
        check_operations(self, WINDOWS, ("double",), with_extremes)

    def test_norms_and_dropouts(self):
        check_operations(self, {**NORMS, **DROPOUTS})

    def test_layers(self):
        for name in LAYERS:
            make_case = functools.partial(layer_case, name, table=LAYERS)
            run_cases(self, name, ("double", "float", "bfloat16", "float16"), make_case)
