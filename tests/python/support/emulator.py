"""The emulated GPU of tests/emulator, which runs the cuda back end's kernels on the CPU."""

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
    """Makes it the GPU of this process, for good. TensorRT cannot run on it."""
    _library().offramp_emulate_gpu()


def ensure_gpu():
    if not _core.has_gpu():
        switch_on()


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
    if not LIBRARY.exists():
        pytest.skip("there is no GPU, and the emulator is built only with OFFRAMP_TESTS=ON")
    try:
        return _worker().submit(_watched, function, *arguments).result()
    except BrokenExecutor:
        _worker.cache_clear()
        raise
