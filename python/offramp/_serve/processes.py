"""The command's signals and child processes."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from offramp._core import Error

Result = TypeVar("Result")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_CHILD_SUBREAPER = 36


def stop_on_signals() -> None:
    """Each raises KeyboardInterrupt."""
    _handle_signals(signal.default_int_handler)


def _handle_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in _SIGNALS:
        # As under nohup.
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):
            signal.signal(number, handler)


@contextlib.contextmanager
def none_left_behind() -> Iterator[None]:
    """Ends all descendants after the block. Ray's workers would outlive their node for a while."""
    # Orphans now become this process's children.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        _handle_signals(signal.SIG_IGN)
        while children := _children():
            for child in children:
                with contextlib.suppress(ProcessLookupError, ChildProcessError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            # After the name, which may hold anything, come the state and the parent.
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.parent.name))
    return found


def in_child(function: Callable[[], Result]) -> Result:
    """Runs it in a fork, which takes with it all that compiling holds of the GPU and the host."""
    reader, writer = multiprocessing.Pipe(duplex=False)

    def run() -> None:
        _handle_signals(signal.SIG_DFL)
        try:
            writer.send(function())
        except (Error, OSError) as error:
            writer.send(error if isinstance(error, Error) else Error(str(error)))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    writer.close()
    try:
        result: Result = reader.recv()
    except EOFError:
        child.join()
        raise Error(f"compiling ended with the status {child.exitcode}") from None
    child.join()
    if isinstance(result, Error):
        raise result
    return result
