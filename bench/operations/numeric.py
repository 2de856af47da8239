import torch
import torch.nn.functional as F
from table import passes, reals
from torch.nn.utils.rnn import pad_sequence


def near_one():
    return (torch.randn(2048, 256) / 100 + 1).requires_grad_()


OPERATIONS = {
    "floor": lambda: passes(lambda x: x.floor(), reals(2048, 256)),
    "round": lambda: passes(lambda x: x.round(), reals(2048, 256)),
    "expm1": lambda: passes(lambda x: x.expm1(), reals(2048, 256)),
    "isnan": lambda: passes(lambda x: x.isnan(), reals(2048, 256)),
    "isfinite": lambda: passes(lambda x: x.isfinite(), reals(2048, 256)),
    "nan_to_num": lambda: passes(lambda x: x.nan_to_num(), reals(2048, 256)),
    "remainder": lambda: passes(lambda x: x % 0.3, reals(2048, 256)),
    "fmod": lambda: passes(lambda x, y: x.fmod(y), reals(2048, 256), reals(2048, 256)),
    "floor_divide": lambda: passes(lambda x: x.detach() // 0.3, reals(2048, 256)),
    "atan2": lambda: passes(lambda x, y: x.atan2(y), reals(2048, 256), reals(2048, 256)),
    "lerp": lambda: passes(lambda x, y: x.lerp(y, 0.3), reals(2048, 256), reals(2048, 256)),
    "any": lambda: passes(lambda x: (x > 3).any(1), reals(2048, 256)),
    "all": lambda: passes(lambda x: (x > -9).all(), reals(2048, 256)),
    "allclose": lambda: passes(lambda x: torch.tensor(torch.allclose(x, x)), reals(2048, 256)),
    "cumsum": lambda: passes(lambda x: x.cumsum(1), reals(2048, 256)),
    "cumsum of columns": lambda: passes(lambda x: x.cumsum(0), reals(2048, 256)),
    "cumprod": lambda: passes(lambda x: x.cumprod(1), near_one()),
    "prod": lambda: passes(lambda x: x.prod(1), near_one()),
    "sort": lambda: passes(lambda x: x.sort().values, reals(256, 256)),
    "argsort of short rows": lambda: passes(lambda x: x.argsort(), reals(4096, 16)),
    "flip": lambda: passes(lambda x: x.flip(3), reals(128, 3, 32, 32)),
    "roll": lambda: passes(lambda x: x.roll((3, 3), (1, 2)), reals(8, 28, 28, 96)),
    "repeat": lambda: passes(lambda x: x.repeat(4, 2), reals(512, 128)),
    "repeat_interleave": lambda: passes(lambda x: x.repeat_interleave(4, 1), reals(8, 4, 128, 64)),
    "repeat_interleave of elements": lambda: passes(
        lambda x: x.repeat_interleave(2, 1), reals(2048, 128)
    ),
    "diag": lambda: passes(lambda x: x.diag(), reals(768)),
    "eye": lambda: passes(lambda: torch.eye(768)),
    "linspace": lambda: passes(lambda: torch.linspace(0, 1, 500000)),
    "one_hot": lambda: passes(lambda: F.one_hot(torch.arange(512), 1000)),
    "outer": lambda: passes(lambda x, y: x.outer(y), reals(2048), reals(256)),
    "mm": lambda: passes(lambda x, y: x.mm(y), reals(256, 256), reals(256, 256)),
    "bmm": lambda: passes(lambda x, y: x.bmm(y), reals(16, 128, 64), reals(16, 64, 128)),
    "einsum": lambda: passes(
        lambda x, y: torch.einsum("bqhd,bkhd->bhqk", x, y), reals(4, 128, 4, 64), reals(4, 128, 4, 64)
    ),
    "normalize": lambda: passes(lambda x: F.normalize(x), reals(2048, 256)),
    "cosine_similarity": lambda: passes(
        lambda x, y: F.cosine_similarity(x, y), reals(2048, 256), reals(2048, 256)
    ),
    "pad_sequence": lambda: passes(lambda x: pad_sequence(x.split(100)), reals(2048, 256)),
}
