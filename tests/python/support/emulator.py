"""The emulated GPU of tests/emulator, which runs the cuda back end's kernels on the CPU."""

import contextlib
import ctypes
import functools
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import pytest

from offramp import _core

LIBRARY = Path(_core.__file__).parent / "libofframp_emulator.so"


@functools.cache
def _library():
    return ctypes.CDLL(LIBRARY)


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
        is_emulated = _library.cache_info().currsize > 0
        return _watched(function, *arguments) if is_emulated else function(*arguments)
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
