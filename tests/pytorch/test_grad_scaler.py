"""GradScaler, step for step: two optimizers, three losses, clipping, a schedule and overflows."""

import itertools
import math
import unittest

import torch
from torch import nn

import peer

DEFAULTS = {
    "init_scale": 65536.0,
    "growth_factor": 2.0,
    "backoff_factor": 0.5,
    "growth_interval": 2000,
    "enabled": True,
}
OPTIONS = [
    {},
    {"growth_interval": 1},
    {"init_scale": 1000.1, "growth_factor": 1.7, "backoff_factor": 0.3, "growth_interval": 3},
    {"init_scale": 0.01, "growth_interval": 2},
    {"enabled": False},
]
STEPS, SET_AT = 40, 25


def train(net, options, x, factors):
    adamw = torch.optim.AdamW([net.weight], lr=0.05)
    sgd = torch.optim.SGD([net.bias], lr=0.05, momentum=0.9, dampening=0.5)
    scaler = torch.amp.GradScaler("cpu", **options)
    history = {}
    for step in range(STEPS):
        net.zero_grad()
        sgd.param_groups[0]["lr"] = 0.05 * 0.5 ** (step // 7)
        losses = net(x[step]).tanh().sum(), net.weight.square().sum(), net.bias.square().sum()
        for loss, factor in zip(losses, factors[step]):
            scaler.scale(loss * factor).backward()
        scaler.unscale_(adamw)
        nn.utils.clip_grad_norm_([net.weight], 2)
        scaler.step(adamw)
        scaler.step(sgd)
        scaler.update(100.1 if step == SET_AT else None)
        history[f"weight.{step}"] = net.weight.detach().clone()
        history[f"bias.{step}"] = net.bias.detach().clone()
        scale = [scaler.get_scale(), scaler.state_dict().get("_growth_tracker", 0)]
        history[f"scale.{step}"] = torch.tensor(scale, dtype=torch.float64)
    return history


class GradScaler(unittest.TestCase):
    def test_a_run_with_overflows(self):
        types = [("double", 1e-10), ("float", 1e-5)]
        for given, (type_name, tolerance), replicas in itertools.product(OPTIONS, types, (1, 3)):
            with self.subTest(**given, type=type_name, replicas=replicas):
                torch.manual_seed(replicas)
                options, dtype = {**DEFAULTS, **given}, peer.TYPES[type_name]
                net = nn.Linear(3, 2).to(dtype)
                x = torch.randn(STEPS, 5, 3, dtype=dtype)
                factors = torch.rand(STEPS, 3, dtype=dtype)
                if options["enabled"]:
                    factors[0, 0] = math.inf
                    factors[torch.rand(STEPS, 3) < 0.06] = math.inf
                    factors[torch.rand(STEPS, 3) < 0.03] = math.nan
                    x[11, 4, 0] = math.nan
                more = {"weights": peer.save_weights(net), "replicas": replicas, "set_at": SET_AT}
                ours = peer.ask("scaled_run", type_name, x=x, factors=factors, **more, **options)
                for key, theirs in train(net, options, x, factors).items():
                    peer.assert_close(ours[key], theirs, 0 if "scale" in key else tolerance, key)
