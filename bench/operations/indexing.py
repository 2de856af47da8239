import torch
from table import passes, reals


def half_true():
    return torch.rand(2048, 256) < 0.5


def assigned(x, index, value):
    y = x.clone()
    y[index] = value
    return y


def filled_row_by_row(x):
    out = torch.zeros(16, 256, 256)
    for i in range(16):
        out[i] = x * i
    return out


def scattering(f):
    return lambda: passes(
        lambda x, i, v: f(x, 1, i, v),
        reals(2048, 256),
        torch.randint(256, (2048, 64)),
        reals(2048, 64),
    )


OPERATIONS = {
    "slice with a step": lambda: passes(lambda x: x[..., ::2], reals(2048, 512)),
    "index rows": lambda: passes(lambda x, i: x[i], reals(4096, 256), torch.randint(4096, (4096,))),
    "index pairs": lambda: passes(
        lambda x, i: x[torch.arange(4096), i], reals(4096, 256), torch.randint(256, (4096,))
    ),
    "index mask": lambda: passes(lambda x, m: x[m], reals(2048, 256), half_true()),
    "index_put_ rows": lambda: passes(
        assigned, reals(4096, 256), torch.randint(4096, (2048,)), reals(2048, 256)
    ),
    "index_put_ mask": lambda: passes(lambda x, m: assigned(x, m, 0), reals(2048, 256), half_true()),
    "assign rows": lambda: passes(filled_row_by_row, reals(256, 256)),
    "mul_": lambda: passes(lambda x, y: x.clone().mul_(y), reals(2048, 256), reals(2048, 256)),
    "nonzero": lambda: passes(torch.nonzero, half_true()),
    "masked_select": lambda: passes(torch.masked_select, reals(2048, 256), half_true()),
    "scatter": scattering(torch.scatter),
    "scatter_add": scattering(torch.scatter_add),
    "index_add": lambda: passes(
        lambda x, i, v: x.index_add(0, i, v),
        reals(1024, 256),
        torch.randint(1024, (4096,)),
        reals(4096, 256),
    ),
}
