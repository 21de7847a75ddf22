"""Bounds the requests that the server holds, from a request's first byte to its answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from offramp.ray._serving.exchange import busy

_LARGEST_BODIES = 16


class Admission:
    def __init__(self, max_queue: int, max_request_bytes: int) -> None:
        self.requests = 0
        self._bytes = 0
        self._max_requests = max_queue
        self._max_bytes = _LARGEST_BODIES * max_request_bytes

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that makes room for more bytes of the body."""
        if self.requests >= self._max_requests:
            raise busy(f"the queue is full: max_queue is {self._max_requests}")
        held = 0

        def make_room(size: int) -> None:
            nonlocal held
            if self._bytes + size > self._max_bytes:
                raise busy(f"the queue is full: it holds at most {self._max_bytes} bytes")
            held += size
            self._bytes += size

        self.requests += 1
        try:
            yield make_room
        finally:
            self.requests -= 1
            self._bytes -= held
