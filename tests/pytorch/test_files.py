"""Weights go to PyTorch and come from it."""

import argparse
import json
import subprocess
import sys
import unittest

import numpy
import torch
from safetensors.torch import load_file, save_file

import peer
from models import Net

FILE = peer.FOLDER / "net.safetensors"


class Files(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.x = torch.randn(5, 2, 6, 6)
        self.net = Net()
        self.net(self.x)  # Moves the running statistics.
        self.net.eval()

    def check_import(self, path):
        logits = peer.ask("import", "float", x=self.x, weights=path)["logits"]
        peer.assert_close(logits, self.net(self.x), 1e-5)

    def convert(self, contents, *options, **how):
        torch.save(contents, peer.FOLDER / "net.pth", **how)
        FILE.unlink(missing_ok=True)
        script = peer.ROOT / "examples/convert_pth.py"
        return subprocess.run(
            [sys.executable, script, peer.FOLDER / "net.pth", *options],
            capture_output=True,
            text=True,
        )

    def test_pytorch_loads_our_file_strictly(self):
        tolerances = {"float": 1e-5, "double": 1e-12, "bfloat16": 2e-2, "float16": 3e-3}
        for type_name, tolerance in tolerances.items():
            x = self.x.to(peer.TYPES[type_name]).double()
            logits = peer.ask("export", type_name, x=x, weights=FILE)["logits"]
            self.net.double().load_state_dict(load_file(FILE), strict=True)
            self.assertEqual(self.net.norm.num_batches_tracked, 1)
            peer.assert_close(logits, self.net(x), tolerance)

    def test_we_load_the_file_of_a_wrapped_model(self):
        for wrapped in (
            torch.nn.DataParallel(self.net),
            torch.compile(torch.nn.DataParallel(self.net), backend="eager"),
        ):
            self.assertNotIn("conv.weight", wrapped.state_dict())
            save_file(wrapped.state_dict(), FILE)
            self.check_import(FILE)

    def test_we_load_shards_of_half_precision(self):
        weights = self.net.half().state_dict()
        shards = {key: f"part {number % 2}.safetensors" for number, key in enumerate(weights)}
        for shard in set(shards.values()):
            save_file(
                {key: weights[key] for key in weights if shards[key] == shard}, peer.FOLDER / shard
            )
        index = peer.FOLDER / "net.safetensors.index.json"
        index.write_text(
            json.dumps({"metadata": {"total_size": 1}, "weight_map": shards}, indent=2)
        )
        self.net.float()
        self.check_import(index)

    def test_every_value_of_every_narrow_type_and_odd_names_survive(self):
        halves = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16)
        octets = torch.arange(256, dtype=torch.int32).to(torch.uint8)
        tensors = {
            **{
                name: halves.clone().view(getattr(torch, name))
                for name in ("float16", "bfloat16", "int16", "uint16")
            },
            **{
                name: octets.clone().view(getattr(torch, name))
                for name in (
                    "int8",
                    "uint8",
                    "float8_e4m3fn",
                    "float8_e5m2",
                    "float8_e4m3fnuz",
                    "float8_e5m2fnuz",
                )
            },
            'a "b"\\c\n层😀': torch.tensor([True, False]),
            "": torch.tensor(-7, dtype=torch.int32),
        }
        save_file(tensors, FILE)
        ours = peer.ask("read", "float", FILE)
        self.assertEqual(ours.keys(), tensors.keys())
        for name, values in tensors.items():
            peer.assert_close(
                ours[name], values.float() if values.is_floating_point() else values.long(), 0, name
            )

    def test_a_pth_file_is_recognised_and_converted(self):
        for zipped in (True, False):
            self.convert(
                self.net.state_dict(), _use_new_zipfile_serialization=zipped
            ).check_returncode()
            with self.assertRaisesRegex(peer.Refused, r"PyTorch \.pth.*convert_pth\.py"):
                self.check_import(peer.FOLDER / "net.pth")
            self.check_import(FILE)

    def test_a_training_checkpoint_is_converted(self):
        adam = torch.optim.Adam(self.net.to(memory_format=torch.channels_last).parameters())
        self.net(self.x).sum().backward()
        adam.step()
        self.convert(
            {
                "epoch": 3,
                "args": argparse.Namespace(lr=1),
                "optimizer": adam.state_dict(),
                "state_dict": torch.nn.DataParallel(self.net).state_dict(),
            }
        ).check_returncode()
        self.check_import(FILE)

    def test_numpy_values_beside_the_weights_are_passed_over(self):
        extras = {
            "best": numpy.float64(0.9),
            "step": numpy.int32(7),
            "history": [numpy.float32(2), numpy.bool_(True), numpy.arange(6.0).reshape(2, 3)],
            "by_class": {numpy.int64(1): numpy.str_("cat")},
            "random": numpy.random.RandomState(0).get_state(),
        }
        for zipped in (True, False):
            self.convert(
                {"model": self.net.state_dict(), **extras}, _use_new_zipfile_serialization=zipped
            ).check_returncode()
            self.check_import(FILE)

    def test_the_converter_asks_which_model_and_runs_no_code(self):
        both = {"generator": self.net.state_dict(), "critic": Net().state_dict()}
        self.assertIn("--key; the file has 'generator', 'critic'", self.convert(both).stderr)
        self.convert(both, "--key", "generator").check_returncode()
        self.check_import(FILE)
        self.assertIn("save model.state_dict()", self.convert(self.net).stderr)
        self.assertFalse(FILE.exists())
