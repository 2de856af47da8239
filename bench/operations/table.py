"""PyTorch's side of table.hpp."""

import torch


def reals(*shape):
    return torch.randn(shape, requires_grad=True)


def passes(f, *inputs):
    gradient = torch.ones_like(f(*inputs))

    def call():
        result = f(*inputs)
        if result.requires_grad:
            result.backward(gradient)

    return call
