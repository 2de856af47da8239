import torch
import torch.nn.functional as F
from table import passes, reals
from torchvision.ops import stochastic_depth

OPERATIONS = {
    "conv3d": lambda: passes(
        lambda x, w, b: F.conv3d(x, w, b, 1, 1),
        reals(2, 32, 16, 32, 32),
        reals(32, 32, 3, 3, 3),
        reals(32),
    ),
    "conv3d, first layer": lambda: passes(
        lambda x, w: F.conv3d(x, w, None, (1, 2, 2), (1, 3, 3)),
        reals(2, 3, 8, 56, 56),
        reals(64, 3, 3, 7, 7),
    ),
    "conv3d, depthwise": lambda: passes(
        lambda x, w: F.conv3d(x, w, None, 1, 1, 1, 64),
        reals(2, 64, 8, 28, 28),
        reals(64, 1, 3, 3, 3),
    ),
    "conv_transpose1d": lambda: passes(
        lambda x, w, b: F.conv_transpose1d(x, w, b, 4, 2),
        reals(8, 128, 512),
        reals(128, 64, 8),
        reals(64),
    ),
    "conv_transpose3d": lambda: passes(
        lambda x, w, b: F.conv_transpose3d(x, w, b, 2),
        reals(2, 64, 8, 16, 16),
        reals(64, 32, 2, 2, 2),
        reals(32),
    ),
    "max_pool1d": lambda: passes(lambda x: F.max_pool1d(x, 2), reals(32, 64, 1024)),
    "max_pool3d": lambda: passes(lambda x: F.max_pool3d(x, 2), reals(2, 32, 16, 32, 32)),
    "avg_pool1d": lambda: passes(lambda x: F.avg_pool1d(x, 2), reals(32, 64, 1024)),
    "avg_pool3d": lambda: passes(lambda x: F.avg_pool3d(x, 2), reals(2, 32, 16, 32, 32)),
    "adaptive_avg_pool1d": lambda: passes(
        lambda x: F.adaptive_avg_pool1d(x, 100), reals(32, 64, 1024)
    ),
    "adaptive_avg_pool3d": lambda: passes(
        lambda x: F.adaptive_avg_pool3d(x, 4), reals(2, 32, 16, 32, 32)
    ),
    "adaptive_max_pool1d": lambda: passes(
        lambda x: F.adaptive_max_pool1d(x, 100), reals(32, 64, 1024)
    ),
    "adaptive_max_pool2d": lambda: passes(
        lambda x: F.adaptive_max_pool2d(x, 7), reals(8, 64, 64, 64)
    ),
    "adaptive_max_pool3d": lambda: passes(
        lambda x: F.adaptive_max_pool3d(x, 4), reals(2, 32, 16, 32, 32)
    ),
    "pixel_shuffle": lambda: passes(lambda x: F.pixel_shuffle(x, 2), reals(8, 64, 64, 64)),
    "pixel_unshuffle": lambda: passes(lambda x: F.pixel_unshuffle(x, 2), reals(8, 64, 64, 64)),
    "dropout2d": lambda: passes(lambda x: F.dropout2d(x, 0.2), reals(8, 64, 64, 64)),
    "instance_norm": lambda: passes(lambda x: F.instance_norm(x), reals(8, 64, 64, 64)),
    "adaptive_avg_pool3d, global": lambda: passes(
        lambda x: F.adaptive_avg_pool3d(x, 1), reals(8, 512, 4, 7, 7)
    ),
    "adaptive_max_pool1d, global": lambda: passes(
        lambda x: F.adaptive_max_pool1d(x, 1), reals(32, 64, 1024)
    ),
    "instance_norm, tracking": lambda: passes(
        lambda x, w, b: F.instance_norm(x, torch.zeros(64), torch.ones(64), w, b),
        reals(8, 64, 64, 64),
        reals(64),
        reals(64),
    ),
    "batch_norm of volumes": lambda: passes(
        lambda x, w, b: F.batch_norm(x, None, None, w, b, True),
        reals(2, 32, 16, 32, 32),
        reals(32),
        reals(32),
    ),
    "pad, reflect": lambda: passes(lambda x: F.pad(x, [4] * 4, "reflect"), reals(8, 64, 64, 64)),
    "pad, replicate": lambda: passes(
        lambda x: F.pad(x, [1] * 4, "replicate"), reals(8, 64, 64, 64)
    ),
    "stochastic_depth": lambda: passes(
        lambda x: stochastic_depth(x, 0.2, "row"), reals(32, 197, 192)
    ),
}
