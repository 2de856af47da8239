"""The ResNet, GAN, diffusion, LSTM and two-model examples, for a few steps each."""

import gzip
import os
import pathlib
import re
import struct
import signal
import subprocess
import tempfile
import unittest
import zlib

from hub_test import serve
from quickstart_test import DATA, ROOT, write_first_rows

EXAMPLES = pathlib.Path(os.environ["LOCKSTEP_EXAMPLES_DIR"])
needs_images = unittest.skipUnless((EXAMPLES / "wgan_gp").exists(), "it needs lockstep::images")
needs_resnet = unittest.skipUnless((EXAMPLES / "resnet").exists(),
                                   "it needs lockstep::images and nlohmann-json3-dev")
WEIGHTS = "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", "model.safetensors"
CONFIG = "microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19", "config.json"


def png(grey, channels):
    """28 x 28 pixels, as grey (1), RGB (3) or RGBA (4)."""
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    def row(start):
        return b"".join(bytes((v, v, v, 255)[:channels]) for v in grey[start:start + 28])

    header = struct.pack(">IIBBBBB", 28, 28, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row(start) for start in range(0, 28 * 28, 28))
    return (b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) +
            chunk(b"IEND", b""))


def first_images(label, count):
    pixels = gzip.decompress((DATA / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATA / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    return [pixels[784 * i:784 * (i + 1)] for i, own in enumerate(labels) if own == label][:count]


def logged_steps(path, tag):
    """The steps, all below 128, of a TensorBoard file's events that have this tag."""
    content, steps = path.read_bytes(), []
    while content:
        end = 12 + int.from_bytes(content[:8], "little")
        event, content = content[12:end], content[end + 4:]
        if tag in event:
            steps.append(event[10])  # It follows the time, of 9 bytes, and its own field's number.
    return steps


@unittest.skipUnless(DATA.is_dir(), "dataset-fashion-mnist is not installed")
class Models(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="lockstep models ")
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        write_first_rows(self.folder, "train", 1001)
        write_first_rows(self.folder, "t10k", 300)
        self.environment = {**os.environ, **serve(self, self.folder / "hub"),
                            "XDG_CACHE_HOME": str(self.folder / "cache")}

    def run_example(self, name, *arguments, status=0):
        result = subprocess.run([EXAMPLES / name, "--devices=cpu:0,cpu:1", *arguments], text=True,
                                capture_output=True, timeout=600, env=self.environment)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertNotIn("could not check", result.stderr)
        return result

    def accuracies(self, result):
        return [float(value) for value in re.findall(r"accuracy (\d\.\d{4})$", result.stdout, re.M)]

    def test_the_lstm_learns(self):
        result = self.run_example("lstm", "--data", self.folder, "--batch-size=32")
        self.assertIn("lstm: LSTM(28, 64, batch_first=true, bidirectional=true)", result.stdout)
        self.assertGreater(self.accuracies(result)[0], 0.6)

    def test_two_models_learn_and_a_moved_one_keeps_its_answers(self):
        result = self.run_example("two_models", "--data", self.folder, "--epochs=2")
        perceptron, convnet, moved = self.accuracies(result)
        self.assertGreater(min(perceptron, convnet), 0.6)
        self.assertEqual(moved, convnet)
        self.assertIn("convnet on cpu:1", result.stdout)

    @needs_images
    def test_the_gan_takes_the_same_steps_on_one_device_and_writes_a_picture(self):
        picture = self.folder / "samples.png"
        options = ["--data", self.folder, "--steps=3", "--batch-size=7", "--output", picture]
        two, one = [re.findall(r"loss (\S+)", self.run_example("wgan_gp", *options, *devices).stdout)
                    for devices in ([], ["--devices=cpu:0"])]
        self.assertEqual(len(two), 3)
        for found, expected in zip(two, one):
            self.assertAlmostEqual(float(found), float(expected), delta=0.01)
        self.assertEqual(picture.read_bytes()[12:24], b"IHDR" + struct.pack(">II", 240, 240))
        failed = self.run_example("wgan_gp", *options, "--output", picture / "x.png", status=1)
        self.assertIn("x.png", failed.stderr)

    def run_diffusion(self, *arguments, status=0):
        return self.run_example("diffusion", "--data", self.folder, "--steps=8", "--batch-size=5",
                                "--sampling-steps=1", "--rows=1", "--output",
                                self.folder / "clothes.png", *arguments, status=status)

    @needs_images
    def test_diffusion_takes_the_same_steps_on_one_device_and_draws_again_from_a_checkpoint(self):
        picture, checkpoint = self.folder / "clothes.png", ["--checkpoint", self.folder / "run"]
        one, two = [[float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)] for result in
                    (self.run_diffusion("--devices=cpu:0"), self.run_diffusion(*checkpoint))]
        self.assertEqual(len(two), 8)
        for found, expected in zip(two, one):
            self.assertAlmostEqual(found, expected, delta=0.001)
        drawn = picture.read_bytes()
        self.assertEqual(drawn[12:24], b"IHDR" + struct.pack(">II", 300, 30))
        picture.unlink()
        self.assertRegex(self.run_diffusion(*checkpoint).stdout, r"after step 8\.\nWrote ")
        self.assertEqual(picture.read_bytes(), drawn)
        self.run_diffusion(*checkpoint, "--seed=1")
        self.assertNotEqual(picture.read_bytes(), drawn)

    @needs_images
    def test_diffusion_refuses_a_bad_option_before_it_trains(self):
        failed = self.run_diffusion("--output", self.folder / "absent/x.png", status=1)
        self.assertIn("x.png", failed.stderr)
        self.assertNotIn("loss", failed.stdout)
        self.assertIn("from 1 to 1000", self.run_diffusion("--sampling-steps=1001", status=2).stderr)
        script = subprocess.check_output([ROOT / "examples/diffusion.sh", "--help"], text=True)
        option = re.compile(r"^  (--\S+ \S+)", re.MULTILINE)
        self.assertEqual(option.findall(script), option.findall(self.run_diffusion("--help").stdout))

    def write_image_folder(self):
        images = self.folder / "images"
        for name, label in (("boots", 9), ("trousers", 1)):
            (images / name).mkdir(parents=True)
            for i, grey in enumerate(first_images(label, 20)):
                path = images / name / f"{i:02}.{'PNG' if i % 2 else 'png'}"
                path.write_bytes(png(grey, (1, 3, 4)[i % 3]))
        (images / "empty").mkdir()
        for stray in ("README", "boots/notes.txt", "boots/._00.png"):
            (images / stray).write_text("not an image")
        (images / "boots/cut.png").write_bytes((images / "boots/00.png").read_bytes()[:60])
        return images

    @needs_resnet
    def test_the_resnet_names_a_bad_option(self):
        for arguments, text in {
                (): "give either --image or --folder",
                ("--image=a", "--folder=b"): "give either --image or --folder",
                ("--folder=b", "--lr=nan"): "--lr must be a number above 0, not 'nan'",
                ("--folder=b", "--lr=0"): "--lr must be a number above 0, not '0'",
                ("--image=a", "--size=4097"): "--size must be a whole number from 1 to 4096",
                ("--image=a", "--model=vgg"): "--model must be one of resnet18, resnet50"}.items():
            self.assertIn(text, self.run_example("resnet", *arguments, status=2).stderr)
        script = subprocess.check_output([ROOT / "examples/resnet.sh", "--help"], text=True)
        option = re.compile(r"^  (--\S+ \S+)", re.MULTILINE)
        self.assertEqual(option.findall(script), option.findall(self.run_example("resnet", "--help").stdout))

    @needs_resnet
    def test_the_resnet_resumes_a_killed_run_on_other_devices(self):
        options = ["--folder", self.write_image_folder(), "--weights=random", "--size=8", "--epochs=3",
                   "--batch-size=11", "--lr=1e-4", "--sampling=balanced"]
        pattern = re.compile(r"^held out: loss (\S+)", re.MULTILINE)
        unbroken = pattern.findall(self.run_example("resnet", *options).stdout)
        options += ["--checkpoint", self.folder / "run", "--log-dir", self.folder / "logs"]
        with subprocess.Popen([EXAMPLES / "resnet", "--devices=cpu:0", *options], text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            next(line for line in run.stdout if line.startswith("epoch 2/3"))
            run.send_signal(signal.SIGKILL)
        resumed = self.run_example("resnet", *options).stdout
        epoch = int(re.search(r"Resuming .* after epoch ([123])\.", resumed)[1])
        self.assertEqual(len(pattern.findall(resumed)), 3 - epoch)
        for found, expected in zip(pattern.findall(resumed), unbroken[epoch:]):
            self.assertAlmostEqual(float(found), float(expected), delta=0.002)
        self.assertEqual(len(list((self.folder / "logs").glob("events.out.tfevents.*"))), 2)

    @needs_resnet
    def test_the_resnet_s_curves_go_on_after_a_change_of_batch_size(self):
        options = ["--folder", self.write_image_folder(), "--weights=random", "--size=8",
                   "--checkpoint", self.folder / "run"]
        self.run_example("resnet", *options, "--epochs=1", "--batch-size=8")
        self.run_example("resnet", *options, "--epochs=2", "--batch-size=16", "--log-dir", self.folder / "logs")
        events, = (self.folder / "logs").iterdir()
        self.assertEqual(logged_steps(events, b"train/loss"), [5, 6])  # There are 32 images.

    @needs_resnet
    def test_the_resnet_keeps_an_earlier_result_until_it_has_trained(self):
        result = self.folder / "result"
        result.write_text("earlier")
        options = ["--folder", self.write_image_folder(), "--weights=random", "--size=8", "--epochs=1",
                   "--checkpoint", self.folder / "run"]
        # The second run resumes the checkpoint that the first made before it failed.
        for _ in range(2):
            self.run_example("resnet", *options, "--save", result, "--log-dir", result / "logs", status=1)
            self.assertTrue((self.folder / "run").exists())
            self.assertEqual(result.read_bytes()[:8], b"earlier")
        failed = self.run_example("resnet", *options, "--save", self.folder, status=1)
        self.assertIn("cannot write", failed.stderr)
        self.assertNotIn("loss", failed.stdout)

    @needs_resnet
    def test_the_resnet_takes_a_folder_that_is_split_already_and_names_other_formats(self):
        def add(path, contents=png(bytes(784), 1)):
            (self.folder / "split" / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "split" / path).write_bytes(contents)

        options = ["--folder", self.folder / "split", "--weights=random", "--size=8", "--epochs=1"]
        for path in ("train/a/1.png", "train/a/2.png", "train/b/1.png", "val/a/1.png"):
            add(path)
        add("val/b/1.bmp", b"BM" + bytes(60))
        failed = self.run_example("resnet", *options, status=1).stderr
        self.assertRegex(failed, r"1\.bmp' \(BMP\); make them JPEG or PNG.*\n.*val' has other classes")
        add("val/b/2.png")
        self.assertIn("2 classes, 3 images to train on, 2 held out", self.run_example("resnet", *options).stdout)

    @needs_resnet
    def test_the_resnet_fine_tunes_on_an_untidy_folder_and_classifies(self):
        images = self.write_image_folder()
        weights = self.folder / "hub/{}/resolve/{}/{}".format(*WEIGHTS)
        boot = ["--image", images / "boots/00.png", "--size=28"]
        self.assertIn("cannot download", self.run_example("resnet", *boot, status=1).stderr)

        weights.parent.mkdir(parents=True)
        tuned = self.run_example("resnet", "--folder", images, "--weights=random", "--size=28",
                                 "--batch-size=8", "--epochs=12", "--save", weights)
        self.assertIn("2 classes, 32 images to train on, 8 held out", tuned.stdout)
        self.assertRegex(tuned.stderr, r"^lockstep: warning: .*cut\.png.*\n$")
        self.assertGreater(self.accuracies(tuned)[0], 0.8)
        self.assertRegex(self.run_example("resnet", *boot, "--weights", weights).stdout,
                         r"loaded 122 of 122 tensors\n.*%  boots\n.*%  trousers\n$")

        # The server's weights are not the published ones, so only a copy in the cache is used.
        cache = self.folder / "cache/lockstep/models"
        self.assertIn("wrong checksum", self.run_example("resnet", *boot, status=1).stderr)
        weights.rename(cache.joinpath(*WEIGHTS))
        nameless = self.run_example("resnet", *boot)
        self.assertIn("the classes have no names: cannot download", nameless.stderr)
        self.assertIn("%  class 0\n", nameless.stdout)
        cache.joinpath(*CONFIG).write_text('{"id2label": {"0": "cut')
        self.assertRegex(self.run_example("resnet", *boot).stderr, r"no names: .*config\.json")
        cache.joinpath(*CONFIG).write_text(
            r'{"id2label": {"1": "second", "0": "\"f\u0069rst\", other"}}')
        named = self.run_example("resnet", *boot).stdout
        self.assertRegex(named, r'%  "first"\n.*%  second\n$')
        self.assertNotIn("Downloading", named)
        self.assertIn("cut.png",
                      self.run_example("resnet", "--image", images / "boots/cut.png", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
