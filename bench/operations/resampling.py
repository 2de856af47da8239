import torch
import torch.nn.functional as F
from table import passes, reals


def resizing(factor, mode, is_channels_last, size=32):
    x = torch.randn(16, 64, size, size)
    if is_channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    return passes(lambda x: F.interpolate(x, None, factor, mode), x.requires_grad_())


def warping(mode, *size):
    grid = F.affine_grid(torch.eye(2, 3) + 0.1 * torch.randn(size[0], 2, 3), size, False)
    return passes(
        lambda x, grid: F.grid_sample(x, grid, mode, align_corners=False),
        reals(*size),
        grid.requires_grad_(),
    )


def activating(f):
    return passes(f, reals(16, 64, 32, 32))


def embeddings(count):
    return [reals(1024, 512) for _ in range(count)]


OPERATIONS = {
    "nearest": lambda: resizing(2, "nearest", False),
    "nearest, channels-last": lambda: resizing(2, "nearest", True),
    "nearest by 1.5": lambda: resizing(1.5, "nearest", False),
    "bilinear": lambda: resizing(2, "bilinear", False),
    "bilinear, channels-last": lambda: resizing(2, "bilinear", True),
    "bilinear by 0.5": lambda: resizing(0.5, "bilinear", False, 64),
    "bicubic": lambda: resizing(2, "bicubic", False, 16),
    "bicubic, channels-last": lambda: resizing(2, "bicubic", True, 16),
    "affine_grid": lambda: passes(
        lambda theta: F.affine_grid(theta, [64, 1, 64, 64], False), reals(64, 2, 3)
    ),
    "grid_sample, 1 channel": lambda: warping("bilinear", 64, 1, 28, 28),
    "grid_sample, 32 channels": lambda: warping("bilinear", 8, 32, 64, 64),
    "grid_sample, nearest": lambda: warping("nearest", 16, 3, 64, 64),
    "grid_sample, bicubic": lambda: warping("bicubic", 16, 3, 64, 64),
    "elu": lambda: activating(F.elu),
    "relu6": lambda: activating(F.relu6),
    "hardsigmoid": lambda: activating(F.hardsigmoid),
    "hardswish": lambda: activating(F.hardswish),
    "logsigmoid": lambda: activating(F.logsigmoid),
    "softplus with beta": lambda: activating(lambda x: F.softplus(x, 2)),
    "glu": lambda: activating(lambda x: F.glu(x, 1)),
    "prelu": lambda: passes(F.prelu, reals(16, 64, 32, 32), reals(64)),
    "binary_cross_entropy": lambda: passes(
        F.binary_cross_entropy, torch.rand(256, 784, requires_grad=True), torch.rand(256, 784)
    ),
    "kl_div": lambda: passes(
        lambda x, y: F.kl_div(x, y, reduction="batchmean"), reals(256, 1000), torch.rand(256, 1000)
    ),
    "huber_loss": lambda: passes(F.huber_loss, reals(1024, 1000), torch.randn(1024, 1000)),
    "pairwise_distance": lambda: passes(F.pairwise_distance, *embeddings(2)),
    "triplet_margin_loss": lambda: passes(F.triplet_margin_loss, *embeddings(3)),
    "cosine_embedding_loss": lambda: passes(
        F.cosine_embedding_loss, *embeddings(2), torch.randn(1024).sign()
    ),
}
