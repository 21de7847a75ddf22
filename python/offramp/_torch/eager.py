"""Lets Offramp call a model's own code, though the model has been optimized."""

import contextlib
import threading
from collections.abc import Iterator


class _Thread(threading.local):
    is_eager = False


thread = _Thread()


@contextlib.contextmanager
def running_eagerly() -> Iterator[None]:
    before, thread.is_eager = thread.is_eager, True
    try:
        yield
    finally:
        thread.is_eager = before
