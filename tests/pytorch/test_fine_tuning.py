"""Fine-tunes the published ResNet-18 with the example, kills and resumes it, and has torchvision and
TensorBoard read what it wrote."""

import json
import math
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import torch
import torchvision
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from torchvision.transforms import v2

from test_logging import server
from test_resnet import published_weights

RESNET = Path(os.environ["LOCKSTEP_EXAMPLES_DIR"]) / "resnet"
EPOCHS, STEPS = 4, 6  # Of the 60 images, 48 are trained on, in batches of 8.


def write_patterns(root):
    """Three uneven classes, in random colours."""
    for name, count in (("bars", 30), ("dots", 20), ("grids", 10)):
        (root / name).mkdir(parents=True)
        for i in range(count):
            paper, ink = (tuple(torch.randint(low, low + 90, (3,)).tolist()) for low in (160, 0))
            image, gap = Image.new("RGB", (128, 96), paper), 12 + i % 5
            draw = ImageDraw.Draw(image)
            for x in range(0, 128, gap):
                if name != "dots":
                    draw.line((x, 0, x, 96), ink, 3)
                if name == "grids":
                    draw.line((0, x, 128, x), ink, 3)
                for y in range(0, 96 if name == "dots" else 0, gap):
                    draw.ellipse((x, y, x + 7, y + 7), ink)
            image.save(root / name / f"{i}.jpg")


class FineTuning(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(" fine-tuning")
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name)
        torch.manual_seed(0)
        write_patterns(self.root / "photos")

    def command(self, name, devices):
        return [RESNET, "--folder", self.root / "photos", "--weights", published_weights(), "--size=56",
                f"--epochs={EPOCHS}", "--batch-size=8", "--sampling=balanced", "--devices", devices,
                "--log-dir", self.root / "logs" / name, "--checkpoint", self.root / f"{name}.run",
                "--save", self.root / name]

    def test_a_killed_run_resumes_on_other_devices_with_the_curves_of_an_unbroken_one(self):
        unbroken = subprocess.check_output(self.command("unbroken", "cpu:0"), text=True)
        self.assertGreater(float(re.search(r"held-out accuracy (\S+)", unbroken)[1]), 0.8)
        with subprocess.Popen(self.command("killed", "cpu:0,cpu:1"), stdout=subprocess.PIPE, text=True) as run:
            lines = (line for line in run.stdout if line.startswith("epoch 2/"))
            next(lines), next(lines)  # Points are now logged that the checkpoint does not have.
            run.kill()
        resumed = subprocess.check_output(self.command("killed", "cpu:0,cpu:1,cpu:2"), text=True)
        self.assertIn("Resuming", resumed)
        self.check_logs()
        self.check_weights()

    def check_logs(self):
        last = EPOCHS * STEPS
        with server(self.root / "logs", is_fast=True) as fetch:
            def points(route, tag, run="killed"):
                return json.loads(fetch(route, run=run, tag=tag))

            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and any(
                    len(points("histograms/histograms", "fc.weight", run)) < EPOCHS for run in ("killed", "unbroken")):
                time.sleep(0.2)
            each_step, each_epoch = list(range(1, last + 1)), list(range(STEPS, last + 1, STEPS))
            self.assertEqual([point[1] for point in points("histograms/histograms", "fc.weight")], each_epoch)
            self.assertEqual(len(points("images/images", "train/images")), 1)
            for tag in ("train/loss", "train/lr", "held-out/loss", "held-out/top-1", "held-out/top-5"):
                killed, unbroken = (points("scalars/scalars", tag, run) for run in ("killed", "unbroken"))
                self.assertEqual([point[1] for point in killed], each_step if "train" in tag else each_epoch)
                torch.testing.assert_close([point[2] for point in killed], [point[2] for point in unbroken],
                                           rtol=0, atol=1e-3)
            for _, step, rate in points("scalars/scalars", "train/lr"):
                self.assertAlmostEqual(rate, 0.005 * (1 + math.cos(math.pi * (step - 1) / last)), 8)

    def check_weights(self):
        net = torchvision.models.resnet18(num_classes=3).eval()
        net.load_state_dict(load_file(self.root / "killed"))
        path = self.root / "photos/grids/0.jpg"
        prepare = v2.Compose([v2.PILToTensor(), v2.Resize(64), v2.CenterCrop(56), v2.ToDtype(torch.float32, True),
                              v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
        chances = net(prepare(Image.open(path))[None]).softmax(1)[0].tolist()
        printed = subprocess.check_output([RESNET, "--image", path, "--weights", self.root / "killed", "--size=56"],
                                          text=True)
        for name, chance in zip(("bars", "dots", "grids"), chances):
            self.assertAlmostEqual(float(re.search(rf"(\S+)%  {name}", printed)[1]), 100 * chance, delta=0.02)
