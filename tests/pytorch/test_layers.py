"""Layers take PyTorch's weights through a strict load, which compares their keys and shapes too."""

import unittest

import torch
from torch import nn
from torch.nn.utils import rnn

import peer
from cases import expected_of, rounded, run_cases
from test_images import grouped, image, max_pool_arguments, window


def conv(r, spatial):
    groups = r.choice([1, 1, 2])
    inputs = groups * r.size(1)
    sizes = r.pair if spatial == 2 else r.randint
    stride, padding = r.choice([(sizes(1, 2), sizes(0, 2))] * 2 + [(1, "same"), (1, "valid")])
    mode = r.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    return (
        [
            inputs,
            groups * r.size(1),
            sizes(1, 4),
            stride,
            padding,
            sizes(1, 2),
            groups,
            r.flag(),
            mode,
        ],
        r.batch(inputs, *r.pair(4, 9)[:spatial]),
    )


def conv_transpose(r):
    groups = r.choice([1, 2])
    inputs, stride = groups * r.size(1), r.pair(1, 3)
    return (
        [
            inputs,
            groups * r.size(1),
            r.pair(1, 4),
            stride,
            r.pair(0, 1),
            [r.randrange(step) for step in stride],
            groups,
            r.flag(),
            r.pair(1, 2),
        ],
        image(r, inputs),
    )


def batch_norm(r, sizes):
    channels = r.size(1)
    return [channels, 0.05, r.maybe(0.3), r.flag(), r.flag()], r.reals([r.size(), channels, *sizes])


def group_norm(r):
    x, groups, channels = grouped(r)
    return [groups, channels, 0.05, r.flag()], x


def max_pool(r):
    x, *settings, ceil_mode = max_pool_arguments(r)
    return [*settings, False, ceil_mode], x


def recurrent(r, states):
    inputs, hidden, layers, batch_first, both_ways = (
        r.size(1),
        r.size(1),
        r.randint(1, 3),
        r.flag(),
        r.flag(),
    )
    steps, batch = r.size(1), r.size()
    given = {"x": r.reals([batch, steps, inputs] if batch_first else [steps, batch, inputs])}
    if r.flag():
        given |= {name: r.reals([layers * (1 + both_ways), batch, hidden]) for name in states}
    if batch and r.flag():
        given["lengths"] = r.laid_out(1 + torch.randint(steps, [batch]))
    return [inputs, hidden, layers, r.flag(), batch_first, 0.0, both_ways], given


def sequential():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.ReLU(),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
        nn.ReLU(),
    )


# Each draws the constructor's arguments and the input.
LAYERS = {
    **{name: lambda r: ([], r.reals()) for name in ("Identity", "ReLU", "SiLU", "Sigmoid", "Tanh")},
    **{
        name: lambda r: ([r.dim(s := r.shape(1))], r.reals(s)) for name in ("Softmax", "LogSoftmax")
    },
    "LeakyReLU": lambda r: ([0.2], r.reals()),
    "GELU": lambda r: ([r.choice(["none", "tanh"])], r.reals()),
    "Dropout": lambda r: ([r.choice([0.0, 1.0])], r.reals()),
    "Flatten": lambda r: ([r.dim(s := r.shape(1)), -1], r.reals(s)),
    "Unflatten": lambda r: ([1, [2, r.choice([3, -1])]], r.reals([r.size(), 6, *r.shape(0, 2)])),
    "Upsample": lambda r: (
        [None, r.choice([2.0, 1.5])],
        r.reals([r.size(), r.size(1), *r.shape(1, 2, least=1)]),
    ),
    "ZeroPad2d": lambda r: ([r.pair(0, 2) + r.pair(0, 2)], image(r)),
    "MaxPool2d": max_pool,
    "AvgPool2d": lambda r: ([*window(r), r.flag(), r.flag(), r.maybe(3)], image(r)),
    "AdaptiveAvgPool2d": lambda r: ([r.pair(1, 5)], image(r)),
    "Linear": lambda r: ([n := r.size(), r.size(), r.flag()], r.reals([*r.shape(0, 3), n])),
    "Embedding": lambda r: (
        [n := r.size(1), r.size(), r.maybe(r.randrange(-n, n))],
        r.indices(n, r.shape(0, 3)),
    ),
    "Conv1d": lambda r: conv(r, 1),
    "Conv2d": lambda r: conv(r, 2),
    "ConvTranspose2d": conv_transpose,
    "BatchNorm1d": lambda r: batch_norm(r, r.shape(0, 1)),
    "BatchNorm2d": lambda r: batch_norm(r, r.shape(2, 2)),
    "GroupNorm": group_norm,
    "LayerNorm": lambda r: (
        [s := r.shape(1, 2), 0.05, r.flag(), r.flag()],
        r.reals(r.shape(0, 2) + s),
    ),
    "RMSNorm": lambda r: ([s := r.shape(1, 2), 0.05, r.flag()], r.reals(r.shape(0, 2) + s)),
    "LSTM": lambda r: recurrent(r, "hc"),
    "GRU": lambda r: recurrent(r, "h"),
    "Sequential": lambda r: ([], r.smooth([r.size(), 2, *r.pair(4, 7)])),
}


def forward(module, given):
    x = given["x"]
    if not isinstance(module, nn.RNNBase):
        return module(x)
    state = (given["h"], given["c"]) if "c" in given else given.get("h")
    if "lengths" not in given:
        return module(x, state)
    first = module.batch_first
    packed, state = module(
        rnn.pack_padded_sequence(x, given["lengths"], first, enforce_sorted=False), state
    )
    return rnn.pad_packed_sequence(packed, first, total_length=x.size(int(first)))[0], state


def layer_case(name, draw, type_name, table=LAYERS):
    settings, inputs = table[name](draw)
    module = (sequential if name == "Sequential" else getattr(nn, name))(*settings).train(
        draw.flag()
    )
    for value in module.state_dict().values():  # So that a norm's ones and zeros hide nothing.
        value += 0.2 * torch.rand(value.shape) if value.is_floating_point() else 2
    module.to(peer.TYPES[type_name]).double()
    inputs = {
        key: rounded(value, type_name)
        for key, value in (inputs if isinstance(inputs, dict) else {"x": inputs}).items()
    }

    def reference():
        return {
            **expected_of(lambda given: forward(module, given), inputs),
            **{f"grad.{key}": p.grad for key, p in module.named_parameters() if p.grad is not None},
            **{f"buffer.{key}": buffer for key, buffer in module.named_buffers()},
        }

    numbered = {str(i): value for i, value in enumerate(settings)}
    return {
        **numbered,
        **inputs,
        "training": module.training,
        "weights": peer.save_weights(module),
    }, reference


class Layers(unittest.TestCase):
    def test_layers(self):
        for name in LAYERS:
            # Rounding between layers moves a value across a ReLU's kink; test_training.py has bfloat16.
            types = ("double", "float") if name == "Sequential" else ("double", "float", "bfloat16", "float16")
            run_cases(self, name, types, lambda draw, type_name: layer_case(name, draw, type_name))
