"""quickstart_test.py PROGRAM: the quickstart trains on two simulated GPUs as on one CPU device.

PROGRAM is the example's own source, linked to the simulator. LOCKSTEP_SIM_CARD chooses the card.
"""

import array
import gzip
import json
import math
import pathlib
import re
import struct
import subprocess
import sys
import tempfile
import unittest

DATA = pathlib.Path("/usr/share/datasets/fashion-mnist")
SKIPPED = 77
STEPS = 3


def write_first_rows(folder, part, rows):
    for name, header, row in (("images-idx3", 16, 28 * 28), ("labels-idx1", 8, 1)):
        with gzip.open(DATA / f"{part}-{name}-ubyte.gz") as file:
            content = file.read(header + rows * row)
        (folder / f"{part}-{name}-ubyte").write_bytes(
            content[:4] + struct.pack(">I", rows) + content[8:])


def float_tensors(path):
    """Those of a safetensors file, by name."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return {name: array.array("f", content[start:][slice(*entry["data_offsets"])])
            for name, entry in json.loads(content[8:start]).items() if entry.get("dtype") == "F32"}


class Quickstart(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        write_first_rows(self.folder, "train", 8 * STEPS - 1)  # The last batch splits unevenly.
        write_first_rows(self.folder, "t10k", 8)

    def train(self, devices, dtype):
        """The loss of each step, the last line, and the checkpoint's tensors."""
        checkpoint = self.folder / f"{devices[:3]}.safetensors"
        result = subprocess.run(
            [PROGRAM, "--data", self.folder, "--batch-size=8", "--epochs=1", "--devices", devices,
             "--dtype", dtype, "--checkpoint", checkpoint],
            capture_output=True, text=True, timeout=500, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn(f"Using {devices.replace(',', ' ')},", result.stdout)
        losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
        self.assertEqual(len(losses), STEPS, result.stdout)
        print(dtype, "on", devices, losses)
        return losses, result.stdout.splitlines()[-1], float_tensors(checkpoint)

    def test_float_gives_the_losses_weights_and_momenta_of_the_cpu(self):
        losses, accuracy, tensors = self.train("cuda:0,cuda:1", "fp32")
        cpu_losses, cpu_accuracy, cpu_tensors = self.train("cpu:0", "fp32")
        for loss, expected in zip(losses, cpu_losses):
            self.assertAlmostEqual(loss, expected, delta=1.5e-4)  # One in the last printed digit.
        self.assertEqual(accuracy, cpu_accuracy)
        self.assertEqual(tensors.keys(), cpu_tensors.keys())
        self.assertGreaterEqual(len(tensors), 24)  # Ten parameters, their momenta, and four buffers.
        errors = {name: math.dist(tensors[name], expected) / math.hypot(*expected)
                  for name, expected in cpu_tensors.items()}
        print("greatest relative error of a tensor", max(errors.values()))
        for name, error in errors.items():
            self.assertLess(error, 1e-4, name)

    def test_bfloat16_gives_the_losses_of_the_cpu(self):
        losses = self.train("cuda:0,cuda:1", "bf16")[0]
        for loss, expected in zip(losses, self.train("cpu:0", "bf16")[0]):
            self.assertAlmostEqual(loss, expected, delta=expected / 128)  # One bfloat16 rounding.

    def test_float16_gives_the_losses_of_the_cpu(self):
        losses = self.train("cuda:0,cuda:1", "fp16")[0]
        for loss, expected in zip(losses, self.train("cpu:0", "fp16")[0]):
            self.assertAlmostEqual(loss, expected, delta=expected / 512)  # Two float16 roundings.


if not DATA.is_dir():
    print("dataset-fashion-mnist is not installed")
    sys.exit(SKIPPED)
PROGRAM = sys.argv.pop(1)
unittest.main()
