"""Image files give Pillow's pixels, and folders torchvision's samples."""

import itertools
import struct
import tempfile
import unittest
import zlib
from pathlib import Path

import numpy
import torch
from PIL import Image, ImageOps
from torchvision import datasets
from torchvision.transforms.v2.functional import pil_to_tensor

import peer

FILE = peer.FOLDER / "image"
MODES = {"RGB": "RGB", "RGB_ALPHA": "RGBA", "GRAY": "L", "GRAY_ALPHA": "LA"}
# Each of the seven passes of an interlaced PNG: its first column and row, and their steps.
PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def read(mode="RGB"):
    return peer.ask("read_image", "float", FILE, mode)["out.0"]


def noise(mode, seed=0):
    pixels = numpy.random.default_rng(seed).integers(256, size=(37, 53, 4), dtype=numpy.uint8)
    if mode in ("RGBA", "CMYK"):
        return Image.frombytes(mode, (53, 37), pixels.tobytes())
    return Image.fromarray(pixels if mode == "LA" else pixels[..., :3]).convert(mode)


def png(pixels, interlaced):
    """A file of 8 or 16 bits, since Pillow writes neither interlaced nor 16-bit colour."""
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = pixels.shape
    parts = [pixels[y::dy, x::dx] for x, y, dx, dy in PASSES] if interlaced else [pixels]
    rows = b"".join(b"\0" + row.tobytes() for part in parts for row in part)
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, [0, 4, 2, 6][channels - 1], 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


class ImageFiles(unittest.TestCase):
    def check(self, picture, file_format, **options):
        picture.save(FILE, file_format, **options)
        with Image.open(FILE) as saved:
            upright = ImageOps.exif_transpose(saved)
        for ours, theirs in MODES.items():
            with self.subTest(file_format, stored=picture.mode, mode=ours, **options):
                peer.assert_close(read(ours), pil_to_tensor(upright.convert("RGBA").convert(theirs)), 0)
        peer.assert_close(read("UNCHANGED"), pil_to_tensor(upright).to(torch.uint8), 0)

    def test_jpeg(self):
        for mode, subsampling, progressive in itertools.product(("RGB", "L", "CMYK"), (0, 1, 2), (False, True)):
            self.check(noise(mode), "JPEG", subsampling=subsampling, progressive=progressive)
        self.check(noise("RGB"), "JPEG", restart_marker_blocks=2)
        self.check(noise("RGB"), "JPEG", keep_rgb=True)
        self.check(noise("RGB"), "MPO", save_all=True, append_images=[noise("RGB", 1)])

    def test_png(self):
        for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
            self.check(noise(mode), "PNG")
        self.check(noise("RGB").quantize(4), "PNG", bits=2)
        self.check(noise("RGB").quantize(16), "PNG", transparency=bytes(range(0, 160, 10)))
        self.check(noise("L"), "PNG", transparency=100)

    def test_interlaced_and_16_bit_png(self):
        for channels, dtype, interlaced in itertools.product((1, 2, 3, 4), ("u1", ">u2"), (0, 1)):
            wide = numpy.random.default_rng(0).integers(65536, size=(11, 13, channels))
            FILE.write_bytes(png((wide >> 8 if dtype == "u1" else wide).astype(dtype), interlaced))
            mode = ("GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA")[channels - 1]
            peer.assert_close(read(mode), torch.from_numpy(wide >> 8).permute(2, 0, 1).byte(), 0)
        self.assertRaisesRegex(peer.Refused, "16 bits", read, "UNCHANGED")

    def test_every_orientation(self):
        for file_format, orientation, endian in itertools.product(("JPEG", "PNG"), range(1, 9), "<>"):
            exif = Image.Exif()
            exif.endian = endian
            exif[0x0112] = orientation
            self.check(noise("RGB"), file_format, exif=exif)

    def test_other_formats_are_named(self):
        for name in ("BMP", "GIF", "TIFF", "WebP"):
            noise("RGB").save(FILE, name)
            self.assertRaisesRegex(peer.Refused, f"image' has the format {name}", read)

    def test_every_truncated_file_is_refused(self):
        for file_format, options in (("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}),
                                     ("JPEG", {"restart_marker_blocks": 1})):
            noise("RGB").save(FILE, file_format, **options)
            whole = FILE.read_bytes()
            for length in range(8, len(whole) - 3, 7):
                FILE.write_bytes(whole[:length])
                self.assertRaisesRegex(peer.Refused, "truncated", read)

    def test_pillow_reads_our_png(self):
        for mode in MODES.values():
            peer.ask("write_png", "float", pil_to_tensor(noise(mode)), FILE)
            with Image.open(FILE) as written:
                self.assertEqual((written.mode, written.tobytes()), (mode, noise(mode).tobytes()))

    def test_a_folder_has_the_same_samples_in_the_same_order(self):
        names = ("b", "B", "a b", "a-b", "a", "é", "10", "9", "_", "猫")
        with tempfile.TemporaryDirectory() as root:
            places = itertools.product(names, ("", "a", "a b", "a/z", "É"), ("z.JPG", "é 1.png", "Z.jpeg"))
            for seed, parts in enumerate(places):
                Path(root, *parts).parent.mkdir(parents=True, exist_ok=True)
                noise("RGB", seed).save(Path(root, *parts))
            ours, theirs = peer.ask("ImageFolder", "float", root), datasets.ImageFolder(root)
            self.assertEqual(ours["out.0"].tolist(), theirs.targets)
            for i, (picture, _) in enumerate(theirs, 1):
                peer.assert_close(ours[f"out.{i}"], pil_to_tensor(picture), 0)
