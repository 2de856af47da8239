"""The bytes on one device in a training step of the GPT-2 example's model, by arithmetic.

docs/memory.md explains the terms. The step has one backward pass and AdamW, and no dropout.
"""

import itertools
import typing

GIB = 2**30
VENDORS_BYTES = 2 * GIB  # A guess at what CUDA, cuDNN and NCCL take for themselves.
CACHE_SHARE = 0.1  # Of the rest, for free blocks that are too small to be used.


class Run(typing.NamedTuple):
    layers: int
    width: int
    heads: int
    context: int
    vocabulary: int
    batch: int  # On each device.
    devices: int = 1
    sharded: bool = False
    recomputed: bool = False
    half: bool = False  # Whether the model is of a 16-bit type.

    @property
    def parameters(self):
        d = self.width
        return (self.vocabulary + self.context + 2) * d + self.layers * (12 * d * d + 13 * d)


class Bytes(typing.NamedTuple):
    """What is held between forward and backward, and the peak of the whole step."""

    weights: int
    gradients: int
    state: int
    activations: int
    peak: int


def tiled_backward(run):
    """Returns the temporaries of attention's backward in float on a GPU, at its first block."""
    queries = min(run.context, 256)
    while queries > 64 and run.batch * run.heads * queries * run.context > 2**26:
        queries //= 2
    scores = 2 * run.heads * queries * run.context  # The weights and their gradient.
    # The gradients of the keys and values, and for several samples a copy of both.
    keys = (2 if run.batch == 1 else 4) * run.context * run.width
    return 4 * run.batch * (scores + keys + 3 * queries * run.width)


def predict(run, on_gpu):
    e = 2 if run.half else 4
    tokens = run.batch * run.context
    stream = e * tokens * run.width  # One value of the residual stream.
    table = run.vocabulary * run.width
    is_tiled = on_gpu and not run.half

    weights, gradients = e * run.parameters, 4 * run.parameters
    state = (12 if run.half else 8) * run.parameters // (run.devices if run.sharded else 1)

    # Each norm saves its input and 16 bytes a token, and the next product saves its output. Then
    # there are the query, key, value and result, and the input and output of GELU at 4 each.
    block = 16 * stream + tokens * (32 + (0 if is_tiled else 8 * run.heads))
    kept = stream if run.recomputed else block
    head = 2 * stream + tokens * (e * run.vocabulary + 40)
    activations = run.layers * kept + head

    # The peak comes at one of these moments of backward. Each is a pair: the bytes of the values
    # alive, and those of the gradients made so far. The embedding adds its terms to the head's
    # gradient in place, and in 16 bits first widens them to float.
    square = 4 * run.width**2
    moments = [(activations + stream, 0),  # The head. The logits' gradient is in their place.
               ((3 if run.half else 1) * stream, gradients - 4 * table)]
    for earlier in (run.layers - 1, 0):  # From the last block to the first, both change in a line.
        alive = earlier * kept + block
        made = (run.layers - 1 - earlier) * (12 * square + 52 * run.width)
        # The block has the gradients of the stream and of GELU's output.
        moments.append((alive + 5 * stream, made + 4 * square))
        if is_tiled:  # By attention it has freed 10 values of the stream, and has 5 gradients.
            moments.append((alive - 5 * stream + tiled_backward(run), made + 9 * square))

    # Several devices keep the gradients' buckets. One device frees its gradients in `zero_grad`.
    has_buckets = run.devices > 1
    # Without buckets the head's gradient, for the embedding's weight, is an array of its own.
    most = max(alive + (gradients if has_buckets else 4 * table + made) for alive, made in moments)
    peak = weights + state + most
    return Bytes(weights, gradients if has_buckets else 0, state, activations, peak)


def workspace(run):
    """Returns the scratch of cuDNN's attention in backward, which `peak` leaves out."""
    return 2 * run.batch * run.heads * run.context**2 if run.half else 0


def of_family(layers, **choices):
    """Returns GPT-2's shape at another depth. With 12 layers it is GPT-2 itself."""
    return Run(layers, 64 * layers, layers, context=1024, vocabulary=50257, batch=4, **choices)


def limit_of(gigabytes):
    return gigabytes * GIB - VENDORS_BYTES


def largest(gigabytes, **choices):
    runs = (of_family(layers, **choices) for layers in itertools.count(1))
    room = (1 - CACHE_SHARE) * limit_of(gigabytes)
    *_, last = itertools.takewhile(
        lambda run: predict(run, on_gpu=True).peak + workspace(run) <= room, runs)
    return last
