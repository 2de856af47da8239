"""The transforms give torchvision's pixels, and draw from its distributions."""

import itertools
import os
import random
import unittest

import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import peer

ROUNDS = int(os.environ.get("LOCKSTEP_TEST_ROUNDS", 60))
TYPES = {torch.uint8: "float", torch.float32: "float", torch.float64: "double"}
F = v2.functional


def ask(name, image, layout="plain", **options):
    """The results in order, where each mask follows its image."""
    key = "bytes" if image.dtype == torch.uint8 else "reals"
    reply = peer.ask(name, TYPES[image.dtype], **{key: peer.Input(image, layout, True)}, **options)
    return [reply[f"out.{i}"] for i in range(len(reply))]


def random_images(channels=(1, 3, 4), longest=150):
    """Yields images of each type, each with a mask."""
    random.seed(0)
    torch.manual_seed(0)
    for _, dtype in itertools.product(range(ROUNDS), TYPES):
        size = [random.randint(2, random.choice([9, longest])) for _ in range(2)]
        pixels = torch.randint(256, [random.choice(channels), *size], dtype=torch.uint8)
        yield F.to_dtype(pixels, dtype, scale=True), tv_tensors.Mask(torch.randint(21, size))


def tolerance_of(image):
    return 1e-12 if image.dtype == torch.float64 else 5e-5


class Pixels(unittest.TestCase):
    def check(self, name, image, mask, layout="plain", **options):
        with self.subTest(name, shape=image.shape, dtype=image.dtype, **options):
            ours = ask(name, image, layout, mask=mask.data, **options)
            if "interpolation" in options:
                options["interpolation"] = InterpolationMode(options["interpolation"])
            for found, expected in zip(ours, getattr(v2, name)(**options)(image, mask), strict=True):
                peer.assert_close(found, expected.data, tolerance_of(image))

    def test_resize_gives_the_very_same_bytes(self):
        modes = ("bilinear", "bicubic", "nearest", "nearest-exact")
        for (image, mask), mode in itertools.product(list(random_images()), modes):
            # PyTorch finds the nearest pixel in the image's own precision, and lockstep in float.
            if mode.startswith("nearest") and image.dtype == torch.float64:
                continue
            side = random.randint(2, 100)
            size, most = random.choice([([side, random.randint(2, 200)], None), ([side], side + 80)])
            new_size = F.resize(mask, size, max_size=most).shape
            # PyTorch's own kernels differ where a centre lies exactly between two pixels.
            if mode == "nearest-exact" and any((2 * i + 1) * old % (2 * new) == 0 for old, new in
                                               zip(mask.shape, new_size) for i in range(new)):
                continue
            # PyTorch's antialiasing of real numbers is wrong for a result one pixel wide.
            if new_size[1] == 1 and image.dtype != torch.uint8:
                continue
            # "transposed" has the channels innermost, as a decoder leaves them.
            self.check("Resize", image, mask, random.choice(["plain", "transposed", "strided"]),
                       size=size, interpolation=mode, max_size=most, antialias=random.random() < 0.7)

    def test_center_crop_and_vertical_flip(self):
        for image, mask in random_images(longest=20):
            self.check("CenterCrop", image, mask, size=[random.randint(1, 20), random.randint(1, 20)])
            self.check("RandomVerticalFlip", image, mask, p=1)

    def test_scaling_and_normalising(self):
        image = torch.arange(256, dtype=torch.uint8).expand(3, 2, 256)
        for type_name, tolerance in (("double", 1e-15), ("float", 1e-6), ("bfloat16", 1e-2)):
            theirs = F.normalize(F.to_dtype(image, torch.float64, scale=True), [0.5, 0.4, 0], [0.2, 1, 3])
            peer.assert_close(peer.ask("Normalize", type_name, image)["out.0"], theirs, tolerance)

    def test_resized_crop_falls_back_on_the_middle(self):
        for image, mask in random_images():
            self.check("RandomResizedCrop", image, mask, size=[9, 20], scale=[3, 4], ratio=[0.6, 1.5])

    def test_rotation(self):
        for (image, mask), mode in itertools.product(list(random_images(longest=60)), ("nearest", "bilinear")):
            expand = random.random() < 0.5
            angle = random.choice([random.uniform(-400, 400)] * 3 + [180, 90 if expand else 0])
            center = None if angle % 90 == 0 else random.choice([None, [2.3, 7.1]])
            fill = random.choice([[0], [1], [random.randint(0, 9) for _ in image]])
            with self.subTest(mode, shape=image.shape, angle=angle, expand=expand, center=center):
                ours = ask("RandomRotation", image, mask=mask.data, degrees=[angle, angle],
                           interpolation=mode, expand=expand, center=center, fill=fill)
                theirs = (F.rotate(image, angle, InterpolationMode(mode), expand, center, fill),
                          F.rotate(mask, angle, expand=expand, center=center, fill=255).data)
                for found, expected in zip(ours, theirs, strict=True):
                    self.assertEqual(found.shape, expected.shape)
                    # torchvision finds places in float, so a rare tie may go the other way.
                    differs = (found.double() - expected.double()).abs() > 2e-4
                    self.assertLessEqual(differs.sum(), len(image) + 0.002 * differs.numel())

    def test_each_change_of_colour(self):
        for image, _ in random_images(channels=(1, 3, 3), longest=40):
            for name in ("brightness", "contrast", "saturation", "hue"):
                amount = random.uniform(-0.5, 0.5) if name == "hue" else random.uniform(0, 2)
                with self.subTest(name, amount=amount, dtype=image.dtype):
                    [ours] = ask("ColorJitter", image, **{name: [amount, amount]})
                    theirs = getattr(F, f"adjust_{name}")(image, amount)
                    if image.dtype != torch.uint8:
                        peer.assert_close(ours, theirs, 1e-5 if name == "hue" else tolerance_of(image))
                        continue
                    # Results are cut off, so the last bit of a float can cost a level.
                    error = (ours.int() - theirs.int()).abs()
                    self.assertLessEqual(error.max(), 1)
                    self.assertLessEqual(error.sum(), 3 + 0.005 * error.numel())


class Distributions(unittest.TestCase):
    TIMES = 3000

    def setUp(self):
        torch.manual_seed(0)

    def check(self, name, image, measure, ours_only=None, **options):
        """Compares each number that `measure` gives by the test of Kolmogorov and Smirnov, which a
        right distribution fails once in 10,000 times."""
        step = getattr(v2, name)(**options)
        ours = ask(name, image, times=self.TIMES, **options, **(ours_only or {}))
        theirs = [step(image) for _ in range(self.TIMES)]
        found, expected = (torch.tensor([measure(x) for x in side]).double().round(decimals=4).T
                           for side in (ours, theirs))
        for i, (a, b) in enumerate(zip(found, expected)):
            places = torch.cat([a, b])
            below_a, below_b = (torch.searchsorted(x.sort().values, places) for x in (a, b))
            self.assertLess((below_a - below_b).abs().max(), 2.23 * (2 * self.TIMES) ** 0.5, (name, i))

    @staticmethod
    def places(height, width):
        return torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")).float()

    def test_resized_crop(self):
        def window(x):
            top, left = x[:, 0, 0].tolist()
            height, width = (x[:, -1, -1] - x[:, 0, 0]).tolist()
            return top, left, height, width, height * width, height / (width + 1)

        for size in ((30, 40), (60, 12)):
            self.check("RandomResizedCrop", self.places(*size), window, size=[4, 4])

    def test_rotation(self):
        self.check("RandomRotation", self.places(15, 15), lambda x: x[:, 7, 12].tolist(), degrees=50,
                   ours_only={"interpolation": "nearest", "expand": False, "fill": 0})

    def test_colour(self):
        image = torch.tensor([[[0.9, 0.1]], [[0.5, 0.3]], [[0.1, 0.7]]])
        for options in ({"brightness": 1.5}, {"hue": 0.2},
                        {"brightness": 0.4, "contrast": 0.4, "saturation": [0, 3], "hue": 0.1},
                        # Only the order is random here.
                        {"brightness": [1.6, 1.6], "contrast": [0.5, 0.5], "saturation": [2, 2], "hue": [0.2, 0.2]}):
            self.check("ColorJitter", image, lambda x: (x.flatten() * 100 + 0.123).round().tolist(), **options)

    def test_erasing(self):
        def rectangle(x):
            rows, columns = (x[0] != 9).nonzero().T.tolist()
            if not rows:
                return [-1] * 6
            return rows[0], columns[0], rows[-1] - rows[0], columns[-1] - columns[0], len(rows), x[1, rows[0], columns[0]].item()

        self.check("RandomErasing", torch.full([2, 12, 20], 9.0), rectangle)
        self.check("RandomErasing", torch.full([2, 12, 20], 9.0), rectangle, value="random")
