"""A Llama-style model, with rotary positions, grouped queries, RMS norm and SwiGLU. Its twin is llama.hpp."""

import unittest

import torch
from torch import nn
from torch.nn import functional

import peer

TOKENS, WIDTH, HEAD_SIZE, KEY_HEADS = 37, 48, 8, 2


def rotated(x):
    """Each pair of elements is a complex number, which is turned by its angle."""
    rates = 10000 ** (-torch.arange(0, HEAD_SIZE, 2, dtype=x.dtype) / HEAD_SIZE)
    angles = torch.outer(torch.arange(x.size(2), dtype=x.dtype), rates)
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(WIDTH, 1e-5) for _ in range(2))
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, KEY_HEADS * HEAD_SIZE, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, 2 * WIDTH, False) for _ in range(2))
        self.down = nn.Linear(2 * WIDTH, WIDTH, False)

    def forward(self, x):
        q, k, v = (layer(self.attention_norm(x)).unflatten(2, (-1, HEAD_SIZE)).transpose(1, 2)
                   for layer in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(rotated(q), rotated(k), v,
                                                           is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        hidden = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(hidden)) * self.up(hidden))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.norm = nn.RMSNorm(WIDTH, 1e-5)
        self.head = nn.Linear(WIDTH, TOKENS, False)

    def forward(self, indices):
        return self.head(self.norm(self.blocks(self.embed(indices))))


class Llama(unittest.TestCase):
    def test_logits_and_gradients(self):
        torch.manual_seed(0)
        model = Model()
        for parameter in model.parameters():
            nn.init.normal_(parameter, 1 if parameter.dim() == 1 else 0, 0.2)
        weights = peer.save_weights(model)
        x, y = torch.randint(TOKENS, (2, 5, 70))
        logits = model.double()(x)
        functional.cross_entropy(logits.transpose(1, 2), y).backward()
        expected = {"logits": logits, **{f"grad.{name}": parameter.grad
                                         for name, parameter in model.named_parameters()}}
        for type_name, tolerance in (("double", 1e-12), ("float", 2e-5), ("bfloat16", 0.1)):
            for devices in (1, 3):
                with self.subTest(type=type_name, devices=devices):
                    reply = peer.ask("llama", type_name, weights=weights, x=x, y=y, devices=devices)
                    self.assertEqual(set(reply), set(expected))
                    for name, theirs in expected.items():
                        scale = theirs.detach().abs().max()
                        peer.assert_close(reply[name].double() / scale, theirs / scale, tolerance, name)
