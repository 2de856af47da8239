"""Twenty steps on three devices, against PyTorch on one. The results come in a checkpoint."""

import unittest

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch.optim import lr_scheduler

import peer
from models import Net

CHECKPOINT = peer.FOLDER / "checkpoint"
OPTIMIZERS = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.01, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.01}),
    ("Adam", {"lr": 0.01, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"lr": 0.01}),
    ("AdamW", {"lr": 0.01, "weight_decay": 0.3, "amsgrad": True}),
]
SCHEDULES = [
    ("StepLR", [3, 0.5]),
    ("CosineAnnealingLR", [20, 0.001]),
    ("CosineAnnealingLR", [6, 0.0]),
    ("LinearLR", [0.1, 0.9, 7]),
    ("OneCycleLR", [0.1, 21, 0.3]),
    ("OneCycleLR", [0.1, 25, 0.5]),
    ("LambdaLR", [0.9]),
]


def make_schedule(name, settings, optimizer):
    if name == "OneCycleLR":
        return lr_scheduler.OneCycleLR(optimizer, settings[0], settings[1], pct_start=settings[2])
    if name in ("LambdaLR", None):
        return lr_scheduler.LambdaLR(optimizer, lambda step: settings[0] ** step if name else 1)
    return getattr(lr_scheduler, name)(optimizer, *settings)


def train_both(type_name, kind, options, schedule=None, settings=(), max_norm=None):
    """PyTorch's first weights, its model and optimizer after training in double, and our tensors."""
    torch.manual_seed(0)
    net = Net().to(peer.TYPES[type_name]).double()
    first = {key: value.clone() for key, value in net.state_dict().items()}
    x, y = torch.randn(20, 7, 2, 6, 6).to(peer.TYPES[type_name]).double(), torch.randint(5, (20, 7))
    optimizer = getattr(torch.optim, kind)(net.parameters(), **options)
    defaults = {key: value for key, value in optimizer.defaults.items() if key != "params"}
    peer.ask(
        "train",
        type_name,
        *settings,
        **defaults,
        optimizer=kind,
        schedule=schedule,
        x=x,
        y=y,
        max_norm=max_norm,
        weights=peer.save_weights(net),
        checkpoint=CHECKPOINT,
    )

    scheduler = make_schedule(schedule, settings, optimizer)
    for images, labels in zip(x, y):
        optimizer.zero_grad()
        F.cross_entropy(net(images), labels).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(net.parameters(), max_norm)
        optimizer.step()
        scheduler.step()
    return first, net, optimizer, load_file(CHECKPOINT)


class Training(unittest.TestCase):
    def check(self, *arguments, **named):
        _, net, optimizer, ours = train_both("double", *arguments, **named)
        for key, value in net.state_dict().items():
            peer.assert_close(ours["model." + key], value, 1e-9, key)
        for key, parameter in net.named_parameters():
            for name, value in optimizer.state[parameter].items():
                peer.assert_close(ours[f"optimizer.model.{key}.{name}"].double(), value, 1e-9, name)
        with safe_open(CHECKPOINT, "pt") as file:
            self.assertEqual(file.metadata()["epoch"], "3")
            self.assertAlmostEqual(
                float(file.metadata()["optimizer.group.0.lr"]), optimizer.param_groups[0]["lr"], 14
            )

    def test_optimizers(self):
        for kind, options in OPTIMIZERS:
            with self.subTest(kind=kind, **options):
                self.check(kind, options)

    def test_schedules(self):
        for schedule, settings in SCHEDULES:
            for kind, options in (OPTIMIZERS[1], OPTIMIZERS[3]):
                with self.subTest(schedule=schedule, settings=settings, kind=kind):
                    self.check(kind, options, schedule, settings)

    def test_clipping(self):
        self.check(*OPTIMIZERS[1], max_norm=0.5)

    def test_bfloat16_follows_double_in_steps_too_small_for_its_own_weights(self):
        for kind, options in (("SGD", {"lr": 1e-4, "momentum": 0.5}), ("Adam", {"lr": 5e-5})):
            first, net, _, ours = train_both("bfloat16", kind, options)
            for key, parameter in net.named_parameters():
                with self.subTest(kind=kind, key=key):
                    master = ours[f"optimizer.model.{key}.master"]
                    self.assertTrue(torch.equal(ours["model." + key], master.bfloat16()))
                    moved = parameter.detach() - first[key]
                    self.assertLess((master - first[key] - moved).norm() / moved.norm(), 0.15)
            self.assertEqual(ours["model.norm.running_var"].dtype, torch.float32)
            peer.assert_close(ours["model.norm.running_var"], net.norm.running_var, 1e-2)
