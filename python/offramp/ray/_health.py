"""Tells a bad request from a broken GPU, by repeating a call that ran."""

from collections.abc import Callable


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "out of GPU memory" in str(error)


class Health:
    def __init__(self) -> None:
        self._repeat: Callable[[], object] = lambda: None
        self._fault: Exception | None = None

    def note_success(self, repeat: Callable[[], object]) -> None:
        self._repeat, self._fault = repeat, None

    def blame(self, error: Exception) -> Exception:
        """`error` if the request is at fault, and otherwise one that is no `offramp.Error`."""
        try:
            self._repeat()
        except Exception as fault:
            if not is_out_of_memory(fault):
                self._fault = fault
                return RuntimeError(f"the program no longer runs: {fault}")
        return error

    def check(self) -> None:
        """Fails if the program has stopped running what it once ran. Any thread may ask."""
        if fault := self._fault:
            raise fault
