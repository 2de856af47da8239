"""Exchanges tensors with PyTorch and NumPy through DLPack, in this process."""

import ctypes
import os
import unittest
import weakref
from pathlib import Path

import numpy
import torch

library = ctypes.CDLL(Path(os.environ["LOCKSTEP_PEER"]).with_name("liblockstep_exchange.so"))
library.exchange_reversed.restype = library.exchange_own_matrix.restype = ctypes.c_void_p
library.exchange_allocated_bytes.restype = ctypes.c_size_t
python = ctypes.pythonapi
python.PyCapsule_GetName.restype = ctypes.c_char_p
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object

# In the order of lockstep's DType.
TYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool,
         torch.float16]
# A capsule keeps only a pointer to its name.
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED = {False: b"used_dltensor", True: b"used_dltensor_versioned"}


class Lent:
    """A managed tensor from lockstep, as from_dlpack wants it."""

    def __init__(self, pointer, versioned=False):
        self.capsule = python.PyCapsule_New(ctypes.c_void_p(pointer), NAMES[versioned], None)

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


def reversed_view(array, dtype, versioned):
    capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0) if versioned else None))
    managed = ctypes.c_void_p(python.PyCapsule_GetPointer(capsule, NAMES[versioned]))
    message = ctypes.create_string_buffer(1001)
    result = library.exchange_reversed(
        managed, versioned, TYPES.index(dtype), message, ctypes.c_size_t(1000)
    )
    if result is None:
        raise BufferError(message.value.decode())
    python.PyCapsule_SetName(capsule, USED[versioned])
    return Lent(result, versioned)


class DLPack(unittest.TestCase):
    def test_pytorch_gets_its_own_memory_back(self):
        for dtype in TYPES:
            x = (torch.arange(24) % 5).reshape(2, 3, 4).to(dtype)
            views = [x, x[1, 2, 3], x[:, 1:, ::2], x.mT, x[:, :1].expand(2, 5, 4), x[:, :0]]
            for view in views:
                for versioned in False, True:
                    with self.subTest(dtype=dtype, shape=view.shape, versioned=versioned):
                        back = torch.from_dlpack(reversed_view(view, dtype, versioned))
                        expected = view.permute(tuple(reversed(range(view.dim()))))
                        torch.testing.assert_close(back, expected, rtol=0, atol=0)
                        if view.numel():
                            self.assertEqual(back.data_ptr(), view.data_ptr())

    def test_an_array_lives_as_long_as_its_last_borrower(self):
        for versioned in False, True:
            array = numpy.arange(6.0).reshape(2, 3).copy()
            back = numpy.from_dlpack(reversed_view(array, torch.float64, versioned))
            array[0, 1] = 9
            alive = weakref.ref(array)
            del array
            self.assertEqual(back.tolist(), [[0, 3], [9, 4], [2, 5]])
            self.assertIsNotNone(alive())
            del back
            self.assertIsNone(alive())

    def test_lockstep_s_memory_returns_with_the_consumer_s_tensor(self):
        for consumer in torch, numpy:
            matrix = consumer.from_dlpack(Lent(library.exchange_own_matrix()))
            self.assertEqual(matrix.tolist(), [[0, 1, 2], [3, 4, 5]])
            self.assertGreater(library.exchange_allocated_bytes(), 0)
            del matrix
            self.assertEqual(library.exchange_allocated_bytes(), 0)

    def test_what_a_tensor_cannot_be_is_refused(self):
        for array, words in (
            (numpy.zeros(3, numpy.int32), "are int32"),
            (numpy.zeros(3, numpy.complex64), "are complex64"),
            (numpy.zeros(3)[::-1], "stride -1"),
            (numpy.zeros([1] * 9), "9 dimensions"),
            (numpy.zeros(17, numpy.uint8)[1:].view(numpy.float64), "aligned"),
        ):
            with self.assertRaisesRegex(BufferError, words):
                reversed_view(array, torch.float64, True)
