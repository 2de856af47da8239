"""Twelve training programs, for five steps each, against their twins in PyTorch. See ports/."""

import unittest

import torch
from safetensors.torch import load, save

import peer
from ports import draws, generative, graphs_and_agents, images, recurrent, transformers

TOLERANCE = 1e-9


def read(name):
    return load((peer.FOLDER / name).read_bytes())


class Trial:
    """What PyTorch's program starts from, and what it leaves to be compared."""

    def __init__(self):
        self.modules, self.first, self.inputs, self.records = {}, {}, {}, []

    def add(self, name, module):
        self.modules[name] = module
        self.first[name] = {key: value.clone() for key, value in module.state_dict().items()}
        (peer.FOLDER / f"{name}.first").write_bytes(save(self.first[name]))
        return module

    def data(self, name, values):
        self.inputs[name] = values
        return values

    def step(self, optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        self.record(loss)

    def record(self, value):
        self.records.append(value.detach())


class Ports(unittest.TestCase):
    def setUp(self):
        self.addCleanup(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)

    def check(self, program):
        trial = Trial()
        torch.manual_seed(0)
        draws.draw("seed")
        with draws.in_layers():
            program(trial)
        for name, first in trial.first.items():
            for key, value in trial.modules[name].named_parameters():
                moved = (value - first[key]).abs().max()
                # A bias before a norm has no gradient.
                if value.requires_grad and not key.endswith("bias"):
                    self.assertGreater(moved, 1000 * TOLERANCE, f"{key} hardly trains")

        for settings in ({"devices": 1, "check": True}, {"devices": 3, "check": False}):
            with self.subTest(**settings):
                name = "port." + program.__name__
                ours = peer.ask(name, "double", folder=peer.FOLDER, **settings, **trial.inputs)
                self.compare(ours, trial)

    def compare(self, records, trial):
        self.assertEqual(len(records), len(trial.records))
        for i, value in enumerate(trial.records):
            peer.assert_close(records[str(i)], value, TOLERANCE, f"record {i}")
        for name, module in trial.modules.items():
            ours, theirs = read(f"{name}.last"), module.state_dict()
            self.assertEqual(set(ours), set(theirs))
            for key, value in theirs.items():
                peer.assert_close(ours[key], value, TOLERANCE, f"{name}.{key}")
        # Each side computes its own buffers, such as a table of positions.
        for name, first in trial.first.items():
            for key, _ in trial.modules[name].named_buffers():
                peer.assert_close(read(f"{name}.own")[key], first[key], TOLERANCE, f"first {key}")

    def test_vae(self):
        self.check(generative.vae)

    def test_dcgan(self):
        self.check(generative.dcgan)

    def test_diffusion(self):
        self.check(generative.diffusion)

    def test_super_resolution(self):
        self.check(images.super_resolution)
        for key, squared_gain in (("wide.weight", 2), ("subpixels.weight", 1)):
            rows = read("net.own")[key].flatten(1)
            peer.assert_close(rows @ rows.T, squared_gain * torch.eye(len(rows)), TOLERANCE, key)

    def test_style_transfer(self):
        self.check(images.style_transfer)

    def test_siamese(self):
        self.check(images.siamese)

    def test_graph_convolution(self):
        self.check(graphs_and_agents.graph_convolution)

    def test_actor_critic(self):
        self.check(graphs_and_agents.actor_critic)

    def test_word_rnn(self):
        self.check(recurrent.word_rnn)

    def test_waves_by_lbfgs(self):
        self.check(recurrent.waves_by_lbfgs)

    def test_translation(self):
        self.check(transformers.translation)

    def test_vision_transformer(self):
        self.check(transformers.vision_transformer)
