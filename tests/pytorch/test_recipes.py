"""The optimizers beyond SGD and Adam, averages of the weights, and schedules with two groups."""

import unittest

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.optim import lr_scheduler, swa_utils

import peer

CHECKPOINT = peer.FOLDER / "recipe"
OPTIMIZERS = [
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1, "eps": 1e-3}),
    ("RMSprop", {"centered": True, "maximize": True}),
    ("RMSprop", {"centered": True, "momentum": 0.8}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.3}),
    ("Adagrad", {"lr": 0.1, "eps": 1e-2, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("Lion", {"lr": 0.01}),
    ("Muon", {"lr": 0.02}),
]
WOLFE = {"line_search_fn": "strong_wolfe"}
LBFGS = [
    {"lr": 0.2, "max_iter": 4},
    {"lr": 0.1, "max_iter": 6, "max_eval": 3, "history_size": 2},
    {"lr": 0.2, "max_iter": 5, "tolerance_change": 0.03},
    {**WOLFE, "max_iter": 1},
    WOLFE,
    {**WOLFE, "lr": 0.01, "max_iter": 3, "max_eval": 20},
    {**WOLFE, "lr": 0.01, "max_iter": 2},
    {**WOLFE, "lr": 300, "max_iter": 3, "max_eval": 30, "history_size": 3},
    {**WOLFE, "lr": 20, "max_iter": 4, "max_eval": 6},
    {**WOLFE, "max_iter": 20, "tolerance_grad": 0.1},
]
SCHEDULES = [
    ("ConstantLR", [0.25, 4]),
    ("ExponentialLR", [0.9]),
    ("MultiStepLR", [[7, 0, 3, 7], 0.5]),
    ("CosineAnnealingWarmRestarts", [4, 1, 0.0]),
    ("CosineAnnealingWarmRestarts", [2, 3, 0.05]),
    ("SequentialLR", [5, 9]),
    ("SequentialLR", [2, 3]),
    ("OneCycleLR", [0.5, 3.0, 41]),
]


class Net(nn.Sequential):
    """The twin of `SmoothNet` in recipes.cpp, for inputs of [N, 2, 4, 4]."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 3, bias=False)
        self.norm = nn.BatchNorm2d(3)
        self.squash = nn.Sequential(nn.Tanh(), nn.Flatten())
        self.head = nn.Linear(12, 5)


class Own(torch.optim.Optimizer):
    """The twins of tests/optim/own_optimizers.hpp. PyTorch's own Muon iterates in bfloat16."""

    def __init__(self, kind, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.update = getattr(self, kind.lower())

    def step(self, closure):
        closure()
        with torch.no_grad():
            for p in self.param_groups[0]["params"]:
                self.update(p, self.state[p], self.defaults["lr"])

    def lion(self, p, state, lr):
        mean = state.setdefault("exp_avg", torch.zeros_like(p))
        p.mul_(1 - lr * 0.1).sub_(lr * mean.lerp(p.grad, 0.1).sign())
        mean.lerp_(p.grad, 0.01)

    def muon(self, p, state, lr):
        buffer = state.setdefault("momentum_buffer", torch.zeros_like(p)).lerp_(p.grad, 0.05)
        u, s, v = torch.linalg.svd(p.grad.lerp(buffer, 0.95).view(len(p), -1), full_matrices=False)
        s = s / s.norm()
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        p.sub_(lr * max(1, len(p) / v.size(1)) ** 0.5 * ((u * s) @ v).view_as(p))


def fit_both(kind, options, steps, replicas=3, type_name="double", **more):
    """PyTorch's model, optimizer, average and reply, and our reply and checkpoint."""
    torch.manual_seed(0)
    net = Net().to(peer.TYPES[type_name]).double()
    x = torch.randn(steps, 61, 2, 4, 4).to(peer.TYPES[type_name]).double()
    y = torch.randint(5, (steps, 61))
    if kind in ("Lion", "Muon"):
        optimizer = Own(kind, net.parameters(), **options)
    else:
        optimizer = getattr(torch.optim, kind)(net.parameters(), **options)
    more = {"use_buffers": False, **more}
    files = {"weights": peer.save_weights(net), "checkpoint": CHECKPOINT}
    settings = {**optimizer.defaults, **more, **files}
    ours = peer.ask("fit", type_name, optimizer=kind, replicas=replicas, x=x, y=y, **settings)

    rule = swa_utils.get_ema_multi_avg_fn(more["decay"]) if "decay" in more else None
    average = swa_utils.AveragedModel(net, multi_avg_fn=rule, use_buffers=more["use_buffers"]).eval()
    theirs = {"calls": torch.tensor([0])}
    for step in range(steps):

        def closure():
            theirs["calls"] += 1
            optimizer.zero_grad()
            loss = F.cross_entropy(net(x[step]), y[step])
            loss.backward()
            if "clip_value" in more:
                nn.utils.clip_grad_value_(net.parameters(), more["clip_value"])
            return loss.detach()

        optimizer.step(closure)
        average.update_parameters(net)
        theirs[f"logits.{step}"] = average(x[step])
    return net, optimizer, average, theirs, {**ours, **load_file(CHECKPOINT)}


def make_schedule(name, settings, sgd):
    if name == "OneCycleLR":
        return lr_scheduler.OneCycleLR(sgd, settings[:2], settings[2])
    if name == "ReduceLROnPlateau":
        return lr_scheduler.ReduceLROnPlateau(sgd, *settings[:6], settings[6:8], settings[8])
    if name == "SequentialLR":
        parts = [
            lr_scheduler.LinearLR(sgd, 0.1, total_iters=4),
            lr_scheduler.ConstantLR(sgd, 0.5, 2),
            lr_scheduler.CosineAnnealingLR(sgd, 9, 0.01),
        ]
        return lr_scheduler.SequentialLR(sgd, parts, settings)
    return getattr(lr_scheduler, name)(sgd, *settings)


class Recipes(unittest.TestCase):
    def check(self, kind, options, steps=12, tolerance=1e-9, **more):
        net, optimizer, average, theirs, ours = fit_both(kind, options, steps, **more)
        theirs.update({"model." + key: value for key, value in net.state_dict().items()})
        for key, value in average.module.state_dict().items():
            if value.is_floating_point():
                theirs["average." + key] = value
        for key, parameter in net.named_parameters():
            for name, value in optimizer.state[parameter].items() if kind != "LBFGS" else ():
                full = f"optimizer.model.{key}.{name}"
                theirs[full], ours[full] = value, ours[full].double()
        for key, value in theirs.items():
            peer.assert_close(ours[key], value, tolerance, key)

    def check_rates(self, name, settings, inputs=None):
        takes_input = inputs is not None
        inputs = inputs if takes_input else torch.zeros(40).double()
        named = {"schedule": name, "inputs": inputs, "takes_input": takes_input}
        ours = peer.ask("rates", "double", *settings, **named)["rates"]
        groups = [{"params": [torch.zeros(1)], "lr": lr} for lr in (1.0, 0.2)]
        sgd = torch.optim.SGD(groups, momentum=0.5)
        schedule, theirs = make_schedule(name, settings, sgd), []
        for value in inputs.tolist():
            theirs += [group["lr"] for group in sgd.param_groups]
            sgd.step()
            schedule.step(*[value][:takes_input])
        self.assertGreater(len(set(theirs)), 2)
        peer.assert_close(ours, torch.tensor(theirs, dtype=torch.double), 1e-13)

    def test_optimizers(self):
        for kind, options in OPTIMIZERS:
            with self.subTest(kind=kind, **options):
                self.check(kind, options)

    def test_lbfgs_tries_the_same_points(self):
        for options in LBFGS:
            for replicas in (1, 3):
                with self.subTest(replicas=replicas, **options):
                    # Sixty iterations magnify rounding so much that PyTorch's own results change
                    # by 1e-4 with the order of the samples.
                    steps = 3 if "max_iter" in options else 1
                    self.check("LBFGS", options, steps, 1e-7, replicas=replicas)

    def test_averages_and_clipping_by_value(self):
        for more in ({"decay": 0.9}, {"decay": 0.7, "use_buffers": True}, {"clip_value": 0.02}):
            with self.subTest(**more):
                self.check("Adagrad", {"lr": 0.1}, **more)

    def test_bfloat16_follows_double_in_steps_too_small_for_its_own_weights(self):
        torch.manual_seed(0)
        first = Net().bfloat16().double().state_dict()
        for kind, options in (("RMSprop", {"lr": 1e-5}), ("LBFGS", {"lr": 1e-3, "max_iter": 1})):
            steps = 1 if kind == "LBFGS" else 12
            net, _, _, _, ours = fit_both(kind, options, steps, type_name="bfloat16")
            for key, parameter in net.named_parameters():
                with self.subTest(kind=kind, key=key):
                    master = ours[f"optimizer.model.{key}.master"]
                    self.assertTrue(torch.equal(ours["model." + key], master.bfloat16()))
                    moved = parameter.detach() - first[key]
                    self.assertLess((master - first[key] - moved).norm() / moved.norm(), 0.15)

    def test_schedules(self):
        for name, settings in SCHEDULES:
            with self.subTest(name=name, settings=settings):
                self.check_rates(name, settings)
                if name == "CosineAnnealingWarmRestarts":
                    self.check_rates(name, settings, torch.arange(60).double() * 0.37)

    def test_plateaus(self):
        torch.manual_seed(0)
        metrics = 3 + torch.randn(80).double().cumsum(0) / 8
        metrics[20] = float("nan")
        for mode in ("min", "max"):
            for rest in ([2, 0.02, "rel", 0, 0.0, 0.0, 1e-3], [1, 0.1, "abs", 3, 0.1, 0.001, 1e-8]):
                with self.subTest(mode=mode, rest=rest):
                    self.check_rates("ReduceLROnPlateau", [mode, 0.6, *rest], metrics)
