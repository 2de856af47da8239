"""lockstep's generator is not PyTorch's, so PyTorch's programs ask lockstep for their draws.

Both sides start from one seed and draw in the same order. So these are the draws of lockstep's
program on one device, which needs no code to hand them over.
"""

import math
from unittest import mock

import torch
import torch.nn.functional as F

import peer


def draw(name, *arguments):
    plain = [value.detach() if torch.is_tensor(value) else value for value in arguments]
    return peer.ask("draw." + name, "double", *plain).get("out.0")


def _masking(name):
    def apply(x, p=0.5, training=True, inplace=False):
        return x * draw(name, x, p) if training and p > 0 else x

    return apply


stochastic_depth = _masking("stochastic_depth")


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False):
    scores = query @ key.mT / math.sqrt(query.size(-1))
    if is_causal:
        scores = scores + torch.full_like(scores, -math.inf).triu(1)
    if attn_mask is not None:
        scores = scores + attn_mask
    return _masking("attention")(scores.softmax(-1), dropout_p) @ value


def in_layers():
    """A context in which PyTorch's own layers use lockstep's dropout masks."""
    return mock.patch.multiple(
        F,
        dropout=_masking("dropout"),
        dropout2d=_masking("dropout2d"),
        scaled_dot_product_attention=_attention,
    )
