"""recompute against torch.utils.checkpoint."""

import unittest

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import peer


def blocks(x, weight):
    def recomputed(function, y):
        return checkpoint(function, y, use_reentrant=False)

    def block(y):
        return y + F.gelu(F.layer_norm(y, y.shape[1:]) @ weight.T) @ weight

    return recomputed(lambda y: recomputed(block, recomputed(block, y)), x)


class Recompute(unittest.TestCase):
    def test_nested_blocks_with_a_captured_weight(self):
        torch.manual_seed(0)
        inputs = [torch.randn(rows, 4, dtype=torch.double) for rows in (5, 6)]
        ours = peer.ask("recompute", "double", *map(peer.Input, inputs))
        y = blocks(*(x.requires_grad_() for x in inputs))
        # These are the weights that request.hpp gives the first output's elements.
        y.backward((7 * torch.arange(y.numel()) % 11 / 4 - 1.125).view_as(y).double())
        peer.assert_close(ours["out.0"], y, 1e-10)
        for index, x in enumerate(inputs):
            peer.assert_close(ours[f"grad.{index}"], x.grad, 1e-10)
