import math
import unittest

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from cases import check_operations


def attention(query, key, value, bias, mask, is_causal, scale, enable_gqa):
    """PyTorch's plain form, which takes every shape, but a mask or causality and not both."""
    if is_causal and (bias is not None or mask is not None):
        seen = torch.ones(query.size(-2), key.size(-2), dtype=torch.bool).tril()
        bias, mask = (None, mask & seen) if bias is None else (bias.where(seen, -math.inf), None)
        is_causal = False
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(
            query,
            key,
            value,
            mask if bias is None else bias,
            is_causal=is_causal,
            scale=scale,
            enable_gqa=enable_gqa,
        )


def attention_arguments(r):
    """The lengths are now and then greater than a tile of the CPU's kernel."""
    lead = [r.choice([1, 2, 3]) for _ in range(r.randint(0, 2))]
    queries, keys = (r.choice([r.size(), r.size(), r.size(), 70, 140]) for _ in range(2))
    size = r.size(1)
    is_grouped = r.random() < 0.3
    heads = [6] if is_grouped else [r.size()][r.random() < 0.2 :]

    def key_lead():
        if is_grouped:
            return [*r.part_of(lead), r.choice([1, 2, 3, 6])]
        return r.part_of(lead + heads)

    mask_shape = r.part_of([*lead, *heads, queries, keys])
    kind = r.choice(["none", "real", "bool"])
    return (
        r.reals([*lead, *heads, queries, size]),
        r.reals([*key_lead(), keys, size]),
        r.reals([*key_lead(), keys, r.size()]),
        r.reals(mask_shape, r.flag()) if kind == "real" else None,
        r.mask(mask_shape) if kind == "bool" else None,
        r.flag(),
        r.maybe(r.choice([0.25, 0.3, -0.5, 0.0])),
        is_grouped,
    )


ATTENTION = {"scaled_dot_product_attention": (attention, attention_arguments)}


class Attention(unittest.TestCase):
    def test_attention(self):
        check_operations(self, ATTENTION)
