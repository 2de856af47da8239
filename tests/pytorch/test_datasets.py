"""Splits and samplers against PyTorch's, and archives and mapped files that NumPy writes."""

import collections
import io
import random
import shutil
import subprocess
import unittest
import warnings
import zipfile
from unittest import mock

import numpy
import torch

import peer

FILE = peer.FOLDER / "arrays.npz"
VALUES = numpy.random.default_rng(0).integers(0, 100, (3, 4, 5))
ARRAYS = {
    **{
        f"{order}{kind}": VALUES.astype(order + kind)
        for order in "<>"
        for kind in "b1 u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()
    },
    "fortran": numpy.asfortranarray(-VALUES),
    "scalar": numpy.float32(2.5),
    "empty": numpy.zeros((0, 3)),
    "no columns": numpy.zeros((3, 0)),
    "größe 画像": VALUES[0],
    "folder/name.npy": VALUES[1],
    "long": numpy.random.default_rng(1).normal(size=300_001),
    "zeros": numpy.zeros(1_000_000, "u1"),
}
UNREADABLE = {
    "objects": numpy.array([{}, None]),
    "strings": numpy.array(["cat", "dog"]),
    "complex": numpy.ones(2, complex),
    "records": numpy.zeros(2, "i4,f4"),
}


def ask(name, *arguments):
    return peer.ask(name, "double", *arguments)["out.0"]


class Sampling(unittest.TestCase):
    def test_fractions_round_as_in_pytorch(self):
        draw = random.Random(0)
        for _ in range(300):
            cuts = [0, *sorted(draw.choices(range(101), k=draw.randrange(5))), 100]
            fractions = [(b - a) / 100 for a, b in zip(cuts, cuts[1:])]
            size = draw.choice([0, 1, 7, 10, 100, 1001, 60000])
            if sum(fractions) > 1:
                continue  # PyTorch refuses what only rounding put above 1.
            with warnings.catch_warnings(action="ignore"):
                parts = torch.utils.data.random_split(range(size), fractions)
            ours = ask("random_split_sizes", size, torch.tensor(fractions, dtype=torch.double))
            self.assertEqual(ours.tolist(), [len(part) for part in parts], (size, fractions))

    def test_sequences_of_draws_are_as_frequent_as_in_pytorch(self):
        weights, epochs = torch.tensor([0.5, 0, 3, 1, 0.2], dtype=torch.double), 20000
        torch.manual_seed(0)
        for replacement in (True, False):
            sampler = torch.utils.data.WeightedRandomSampler(weights, 3, replacement)
            theirs = collections.Counter(tuple(sampler) for _ in range(epochs))
            draws = ask("weighted_draws", weights, 3, replacement, epochs)
            ours = collections.Counter(map(tuple, draws.tolist()))
            self.assertNotIn(1, draws)
            for key in ours | theirs:
                deviation = (ours[key] + theirs[key]) ** 0.5
                self.assertLess(abs(ours[key] - theirs[key]), 4 * deviation, key)


class Archives(unittest.TestCase):
    def check(self, arrays, path=FILE, prefix=""):
        for name, array in arrays.items():
            expected = torch.from_numpy(numpy.array(array, "f8"))
            peer.assert_close(ask("npz_reals", path, prefix + name), expected, 0, name)
            if array.dtype.kind != "f":
                peer.assert_close(ask("npz_integers", path, prefix + name), expected.long(), 0, name)

    def refused(self, cause, name="a"):
        with self.assertRaisesRegex(peer.Refused, cause):
            ask("npz_reals", FILE, name)

    def test_every_array_is_read_beside_those_that_cannot_be(self):
        for save in (numpy.savez, numpy.savez_compressed):
            save(FILE, **UNREADABLE, **ARRAYS)
            self.check(ARRAYS)
            for name in UNREADABLE:
                self.refused(f"array '{name}', holds", name)
            save(FILE)
            self.assertEqual(ask("npz_count", FILE).item(), 0)

    def test_zip64(self):
        for save in (numpy.savez, numpy.savez_compressed):
            with mock.patch("zipfile.ZIP64_LIMIT", 10):
                save(FILE, **ARRAYS)
            self.assertIn(b"PK\6\6", FILE.read_bytes()[-200:])
            self.check(ARRAYS)
        many = {str(number): numpy.int32(number) for number in range(66000)}
        numpy.savez(FILE, **many)
        self.assertEqual(ask("npz_count", FILE).item(), len(many))
        self.check({"65999": many["65999"]})

    def test_comments_litter_and_other_methods(self):
        numpy.savez(FILE, a=VALUES)
        with zipfile.ZipFile(FILE, "a") as archive:
            archive.comment = b"a comment"
            archive.writestr("README.txt", "text")
            archive.writestr("__MACOSX/._a.npy", "litter")
            archive.writestr("b.npy", archive.read("a.npy"), zipfile.ZIP_BZIP2)
        self.assertEqual(ask("npz_count", FILE).item(), 2)
        self.check({"a": VALUES})
        self.refused("method 12", "b")
        torch.save(torch.ones(1), FILE)
        self.refused("without .npy files")

    @unittest.skipUnless(shutil.which("zip"), "needs the program zip")
    def test_zipped_again(self):
        arrays = {name: ARRAYS[name] for name in ("fortran", "größe 画像", "long")}
        (peer.FOLDER / "set").mkdir(exist_ok=True)
        for name, array in arrays.items():
            numpy.save(peer.FOLDER / "set" / name, array)
        for options in (["-0"], ["-9"], ["-fz"], ["-fd"], ["-P", "word"]):
            FILE.unlink(missing_ok=True)
            subprocess.run(["zip", "-qr", *options, FILE, "set"], cwd=peer.FOLDER, check=True)
            if "-P" in options:
                self.refused("encrypted", "set/long")
            else:
                self.check(arrays, prefix="set/")

    def test_no_changed_byte_changes_the_values(self):
        for save in (numpy.savez, numpy.savez_compressed):
            save(whole := io.BytesIO(), a=VALUES[0, 0])
            for place in range(len(whole.getvalue())):
                damaged = bytearray(whole.getvalue())
                damaged[place] ^= 1 << place % 8
                FILE.write_bytes(damaged)
                try:
                    self.check({"a": VALUES[0, 0]})
                except peer.Refused as error:
                    self.assertIn(FILE.name, str(error))
                FILE.write_bytes(whole.getvalue()[:place])
                self.refused("empty|truncated|not a zip")


class Mapped(unittest.TestCase):
    def test_rows(self):
        path = peer.FOLDER / "rows.npy"
        for name, array in ARRAYS.items():
            if array.ndim == 0:
                continue
            numpy.save(path, array)
            first = min(1, len(array))
            expected = torch.from_numpy(array[first:].astype("f8"))
            peer.assert_close(ask("mapped_rows", path, first, len(expected)), expected, 0, name)

    def test_tokens(self):
        path = peer.FOLDER / "tokens.bin"
        tokens = numpy.random.default_rng(0).integers(0, 2**32, 5001, "u4")
        tokens.tofile(path)
        window = peer.ask("token_window", "double", path, 1000, 4)
        self.assertEqual(window["out.0"].tolist(), tokens[4000:5000].tolist())
        self.assertEqual(window["out.1"].tolist(), tokens[4001:].tolist())
