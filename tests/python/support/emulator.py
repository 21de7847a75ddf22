"""The emulated GPU of tests/emulator, which runs the cuda back end's kernels on the CPU."""

import contextlib
import ctypes
import functools
import multiprocessing
import os
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from offramp import _core

LIBRARY = Path(_core.__file__).parent / "libofframp_emulator.so"
DLPACK_CUDA = 2


@functools.cache
def _library():
    return ctypes.CDLL(LIBRARY)


def _is_emulated():
    return _library.cache_info().currsize > 0


def switch_on():
    """Makes two of them the GPUs of this process, for good. TensorRT cannot run on them."""
    _library().offramp_emulate_gpu()


def ensure_gpu():
    if not _core.has_gpu():
        switch_on()


def memory_in_use(gpu=0):
    function = _library().offramp_memory_in_use
    function.restype = ctypes.c_size_t
    return function(gpu)


@contextlib.contextmanager
def spare_memory(count):
    """Leaves only so many bytes of the first GPU free."""
    _library().offramp_limit_memory(0, ctypes.c_size_t(memory_in_use() + count))
    try:
        yield
    finally:
        _library().offramp_limit_memory(0, ctypes.c_size_t(4 << 30))


class _OnAGpu:
    """An emulated GPU's memory, which DLPack passes on as a real one's."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, stream):
        capsule = self.array.__dlpack__()
        open_capsule = ctypes.pythonapi.PyCapsule_GetPointer
        open_capsule.restype = ctypes.c_void_p
        header = open_capsule(ctypes.py_object(capsule), b"dltensor")
        ctypes.c_int.from_address(header + 8).value = DLPACK_CUDA
        return capsule


def on_the_gpu(array, gpu=0):
    """A copy in the memory of the GPU, real or emulated."""
    if not _is_emulated():
        import torch

        return torch.from_numpy(array).cuda(gpu)
    allocate = _library().offramp_allocate
    allocate.restype = ctypes.POINTER(ctypes.c_byte * array.nbytes)
    memory = np.frombuffer(allocate(gpu, ctypes.c_size_t(array.nbytes)).contents, array.dtype)
    memory[:] = array.ravel()
    return _OnAGpu(memory.reshape(array.shape))


def on_the_host(tensor):
    return tensor.array.copy() if _is_emulated() else tensor.cpu().numpy()


def take_revisions():
    """How many launches of CUDA graphs have been patched since this was last called."""
    return _library().offramp_take_revisions()


def take_waits():
    """How often the host has waited for a stream since this was last called."""
    return _library().offramp_take_waits()


def with_variant(name, function, *arguments):
    with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=name):
        return function(*arguments)


def _watched(function, *arguments):
    _library().offramp_take_faults()
    result = function(*arguments)
    assert _library().offramp_take_faults() == 0, "the emulator refused something: see its warning"
    return result


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=switch_on)


def on_a_gpu(function, *arguments):
    """Calls a module's function here if there is a GPU, and else in a process that emulates one."""
    if _core.has_gpu():
        return _watched(function, *arguments) if _is_emulated() else function(*arguments)
    return emulated(function, *arguments)


def emulated(function, *arguments):
    """Calls a module's function in a process that emulates GPUs, even if there is a real one."""
    if not LIBRARY.exists():
        pytest.skip("the emulator is built only with OFFRAMP_TESTS=ON")
    try:
        return _worker().submit(_watched, function, *arguments).result()
    except BrokenExecutor:
        _worker.cache_clear()
        raise
