"""The emulated GPU of tests/emulator, which runs the cuda back end's kernels on the CPU."""

import ctypes
import functools
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import pytest

from offramp import _core

LIBRARY = Path(_core.__file__).parent / "libofframp_emulator.so"


def switch_on():
    """Makes it the GPU of this process, for good. TensorRT cannot run on it."""
    ctypes.CDLL(LIBRARY).offramp_emulate_gpu()


def ensure_gpu():
    if not _core.has_gpu():
        switch_on()


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=switch_on)


def on_a_gpu(function, *arguments):
    """Calls a module's function here if there is a GPU, and else in a process that emulates one."""
    if _core.has_gpu():
        return function(*arguments)
    if not LIBRARY.exists():
        pytest.skip("there is no GPU, and the emulator is built only with OFFRAMP_TESTS=ON")
    try:
        return _worker().submit(function, *arguments).result()
    except BrokenExecutor:
        _worker.cache_clear()
        raise
