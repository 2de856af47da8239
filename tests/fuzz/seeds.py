"""Writes a few valid inputs for each target into FOLDER/<target>/, for the fuzzers to start from."""

import gzip
import io
import json
import struct
import sys
import zipfile
from pathlib import Path
from unittest import mock

CHECKPOINT = (Path(__file__).parent.parent / "io" / "format_1.safetensors").read_bytes()
WIDTHS = {
    "F64": 8,
    "F32": 4,
    "F16": 2,
    "BF16": 2,
    "F8_E4M3": 1,
    "U64": 8,
    "I32": 4,
    "I8": 1,
    "BOOL": 1,
}


def safetensors(dtype, width):
    header = json.dumps(
        {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * width]},
            "é": {"dtype": "U8", "shape": [], "data_offsets": [6 * width, 6 * width + 1]},
        }
    ).encode()
    return struct.pack("<Q", len(header)) + header + bytes(range(6 * width + 1))


def idx(code, width):
    return struct.pack(">HBBII", 0, code, 2, 2, 3) + bytes(range(6 * width))


def npy(descr, fortran):
    header = repr({"descr": descr, "fortran_order": fortran, "shape": (2, 3)}).encode() + b"\n"
    return (
        b"\x93NUMPY\1\0"
        + struct.pack("<H", len(header))
        + header
        + bytes(range(6 * int(descr[2:])))
    )


def npz(method, zip64_from):
    out = io.BytesIO()
    with mock.patch("zipfile.ZIP64_LIMIT", zip64_from), zipfile.ZipFile(out, "w", method) as archive:
        archive.writestr("a.npy", npy("|u1", False))
        archive.writestr("é.npy", npy(">f8", True))
    return out.getvalue()


def plain_and_packed(inputs):
    return inputs + [gzip.compress(data) for data in inputs]


SEEDS = {
    "json": [
        rb'"a\"\u00e9\ud83d\ude00\n"',
        b'[-1.5e+3, true, false, null, {"k": []}]',
        b'{"metadata": {}, "weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}',
    ],
    "safetensors": [CHECKPOINT] + [safetensors(*entry) for entry in WIDTHS.items()],
    "checkpoint": [CHECKPOINT],
    "idx": plain_and_packed([idx(8, 1), idx(9, 1), idx(11, 2), idx(12, 4), idx(13, 4), idx(14, 8)]),
    "npy": plain_and_packed(
        [
            npy(descr, order)
            for descr in ("<f4", ">f8", "<f2", "<i8", "<u8", "|u1", "|b1")
            for order in (False, True)
        ]
    ),
    "npz": [
        npz(method, zip64_from)
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        for zip64_from in (10, 2**31)
    ],
    "cifar": plain_and_packed([bytes(3073), (b"\x09" + bytes(range(256)) * 12) * 2]),
    "devices": [b"auto", b"cpu", b"CPU:0, cpu:1,", b"0,1", b"cuda:0"],
}

for target, inputs in SEEDS.items():
    folder = Path(sys.argv[1]) / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        (folder / f"seed-{number}").write_bytes(data)
