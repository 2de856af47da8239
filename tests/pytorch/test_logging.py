"""Has the real TensorBoard read lockstep's logs, and compares them with those that PyTorch writes."""

import contextlib
import io
import json
import math
import re
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import torch
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, event_file_loader
from torch.utils.tensorboard import SummaryWriter

import peer

ODD_TAG = "précision/訓練 \"a\" 'b' \\ <c> 100%"


def ask(name, *arguments, **named):
    return peer.ask(name, "double", *arguments, **named)


def points(folder):
    """The events that hold a value, in the order of the files."""
    loaders = map(event_file_loader.LegacyEventFileLoader, sorted(map(str, folder.iterdir())))
    return [event for loader in loaders for event in loader.Load() if event.summary.value]


def decoded(png):
    image = Image.open(io.BytesIO(png))
    return image.mode, image.size, image.tobytes()


@contextlib.contextmanager
def server(folder, is_fast):
    """Starts TensorBoard on loopback, and gives a function that fetches one of its routes."""
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", folder, "--host=127.0.0.1"]
    command += ["--port=0", "--reload_interval=1", f"--load_fast={str(is_fast).lower()}"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
            address = next(filter(None, lines))[0]

            def fetch(route, **query):
                url = f"{address}/data/plugin/{route}?{urllib.parse.urlencode(query)}"
                try:
                    with opener.open(url, timeout=60) as answer:
                        return answer.read()
                except urllib.error.HTTPError:  # The run has not been loaded yet.
                    return b"[]"

            yield fetch
        finally:
            process.terminate()


class Logging(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(" logs")
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name)
        self.ours = self.root / "runs/één"
        torch.manual_seed(0)

    def compared(self, log):
        """Calls `log` with PyTorch's writer while ours is open, and pairs their events."""
        ask("log_open", self.ours)
        with SummaryWriter(self.root / "theirs") as writer:
            log(writer)
        ask("log_close")
        pairs = list(zip(points(self.ours), points(self.root / "theirs"), strict=True))
        self.assertTrue(pairs)
        for ours, theirs in pairs:
            self.assertEqual(ours.step, theirs.step)
            self.assertEqual(ours.summary.value[0].tag, theirs.summary.value[0].tag)
        return pairs

    def test_scalars_are_pytorchs(self):
        def log(writer):
            for step in (-3, 0, 127, 128, 2**40, 2**63 - 1):
                for type_name in ("double", "float", "bfloat16"):
                    value = torch.randn(1, 1).to(peer.TYPES[type_name])
                    peer.ask("log_scalar", type_name, ODD_TAG, value, step, 1234.5)
                    writer.add_scalar(ODD_TAG, value.double(), step, 1234.5)

        for ours, theirs in self.compared(log):
            self.assertEqual(ours, theirs)

    def test_images_have_pytorchs_pixels(self):
        cases = [(None, (c, 5, 7)) for c in (1, 2, 3, 4)] + [(None, (3, 200, 150))]
        cases += [("HW", (4, 6)), ("WH", (4, 6)), ("hwc", (4, 6, 3)), ("WCH", (4, 1, 6))]
        cases += [(None, (n, c, 3, 2)) for n in (1, 8, 11) for c in (1, 3)]
        cases += [("NHWC", (9, 2, 3, 3)), ("CHWN", (3, 2, 3, 17))]

        def log(writer):
            for step, (order, shape) in enumerate(cases):
                add = writer.add_images if len(shape) == 4 else writer.add_image
                for image in (torch.rand(shape) * 1.4 - 0.2, torch.randint(256, shape).byte()):
                    given = peer.Input(image, "transposed" if step % 2 else "plain", True)
                    is_bytes = image.dtype == torch.uint8
                    peer.ask("log_image", "float", "picture", given, step, order, bytes=is_bytes)
                    add("picture", image, step, **({"dataformats": order} if order else {}))

        for pair in self.compared(log):
            ours, theirs = (
                (each.height, each.width, each.colorspace, decoded(each.encoded_image_string))
                for each in (event.summary.value[0].image for event in pair)
            )
            self.assertEqual(ours, theirs, cases[pair[0].step])

    def test_histograms_are_pytorchs(self):
        samples = [torch.randn(40, 25), torch.zeros(3), torch.arange(-5, 6), torch.rand(9) * 1e-13]
        choices = [{}, {"count": 1}, {"count": 10}, {"edges": [-2, 0, 1, 4]}]

        def log(writer):
            for values in map(torch.Tensor.double, samples):
                for choice in choices:
                    for most in (None, 3, 7, 100):
                        ask("log_histogram", "weights", values, 2, max_bins=most, **choice)
                        bins = next(iter(choice.values()), "tensorflow")
                        writer.add_histogram("weights", values, 2, bins, max_bins=most)

        for pair in self.compared(log):
            ours, theirs = (event.summary.value[0].histo for event in pair)
            self.assertEqual(list(ours.bucket), list(theirs.bucket))
            numbers = (
                torch.tensor([h.min, h.max, h.num, h.sum, h.sum_squares, *h.bucket_limit], dtype=float)
                for h in (ours, theirs)
            )
            torch.testing.assert_close(*numbers, rtol=1e-12, atol=1e-28)

    def train(self, run, first, last):
        """Logs the run's number by step and by epoch, and is then killed."""
        ask("log_open", self.ours)
        for step in range(first, last):
            ask("log_number", ODD_TAG, run, step)
            if step % 10 == 9:
                ask("log_number", "by epoch", run, step // 10)
                ask("log_histogram", "weights", torch.full([3], run).double(), step)
                ask("log_image", "picture", torch.ones(1, 1, run).double(), step // 10, bytes=False)
        peer._process().kill()
        peer._process().communicate()
        peer._process.cache_clear()

    def test_killed_and_resumed_runs_give_one_curve_in_every_loader(self):
        self.train(1, 0, 47)
        newest = max(self.ours.iterdir())
        newest.write_bytes(newest.read_bytes()[:-7])  # As if the kill had cut a record short.
        self.train(2, 40, 55)
        self.train(3, 20, 31)  # This resumes from an earlier checkpoint.
        self.train(4, 30, 31)  # This repeats only the last step.
        self.train(5, 31, 42)
        ask("log_open", self.ours)
        special = [1, math.nan, math.inf, -math.inf, 1e300, 2]
        for step, value in enumerate(special):
            ask("log_number", "special", value, step)
            ask("log_histogram", "special values", torch.tensor([value], dtype=float), step)
        ask("log_number", "end", 0, 0)
        ask("log_close")

        by_epoch = [(0, 1), (1, 1), (2, 3), (3, 5)]
        expected = {
            ODD_TAG: list(enumerate([1] * 20 + [3] * 10 + [4] + [5] * 11)),
            "by epoch": by_epoch,
            "special": list(enumerate([1, math.nan, math.inf, -math.inf, math.inf, 2])),
        }

        def check(tag, curve):
            texts = ([(s, str(float(v))) for s, v in each] for each in (curve, expected[tag]))
            self.assertEqual(*texts, tag)

        accumulator = event_accumulator.EventAccumulator(str(self.ours)).Reload()
        for tag in expected:
            check(tag, [(point.step, point.value) for point in accumulator.Scalars(tag)])

        for is_fast in (True, False):
            with self.subTest(is_fast=is_fast), server(self.root, is_fast) as fetch:

                def series(route, tag):
                    return json.loads(fetch(route, run="runs/één", tag=tag))

                def wait_for(tag):
                    deadline = time.monotonic() + 120
                    while not series("scalars/scalars", tag) and time.monotonic() < deadline:
                        time.sleep(0.1)

                wait_for("end")
                for tag in expected:
                    check(tag, [point[1:] for point in series("scalars/scalars", tag)])
                weights = series("histograms/histograms", "weights")
                self.assertEqual(
                    [(step, [b[1:] for b in bins if b[2]]) for _, step, bins in weights],
                    [(10 * epoch + 9, [[run, 3]]) for epoch, run in by_epoch],
                )
                odd = series("histograms/histograms", "special values")
                self.assertEqual([sum(b[2] for b in bins) for *_, bins in odd], [1, 0, 0, 0, 0, 1])
                pictures = []
                for entry in series("images/images", "picture"):
                    query = dict(urllib.parse.parse_qsl(entry["query"]))
                    size = decoded(fetch("images/individualImage", **query))[1]
                    pictures.append((entry["step"], size[0]))
                self.assertEqual(pictures, by_epoch)

                # A run also resumes while TensorBoard watches it.
                ask("log_open", self.ours)
                step = 41 if is_fast else 35
                ask("log_number", ODD_TAG, 6, step)
                ask("log_number", f"after {step}", 0, 0)
                ask("log_close")
                expected[ODD_TAG][step:] = [(step, 6)]
                wait_for(f"after {step}")
                check(ODD_TAG, [point[1:] for point in series("scalars/scalars", ODD_TAG)])

    def test_top_k_accuracy_follows_a_stable_sort(self):
        pool = torch.tensor([0.0, -0.0, 1, 2, math.inf, -math.inf, math.nan])
        for shape in ([6], [40, 6], [5, 6, 3, 2]):
            dim = min(1, len(shape) - 1)
            for logits in (torch.randn(shape), pool[torch.randint(len(pool), shape)]):
                labels = torch.randint(6, logits.select(dim, 0).shape)
                for type_name in ("double", "float", "bfloat16"):
                    scores = logits.to(peer.TYPES[type_name])
                    order = scores.argsort(dim=dim, descending=True, stable=True)
                    for k in (1, 2, 5, 6, 9):
                        hits = (order.narrow(dim, 0, min(k, 6)) == labels.unsqueeze(dim)).any(dim)
                        ours = peer.ask("top_k_accuracy", type_name, scores, labels, k)["out.0"]
                        peer.assert_close(ours, hits.double().mean(), 1e-7, f"{shape} {k}")
