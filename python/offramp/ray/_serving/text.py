"""Turns tokens into text as they come."""

from collections.abc import Callable, Sequence

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Text:
    """Gives out only what no later token can change: whole characters, and none of a stop."""

    def __init__(self, decode: Callable[[list[int]], str], stops: Sequence[str]) -> None:
        self.has_stopped = False
        self._decode, self._stops = decode, stops
        # A token's text can depend on the one before, as for a space, so that stays in view.
        self._context: list[int] = []
        self._unread: list[int] = []
        self._held = ""

    def add(self, token: int) -> str:
        self._unread.append(token)
        new = self._read()
        if not new or new.endswith(_INCOMPLETE):
            return ""
        self._context, self._unread = self._unread, []
        text = self._before_stop(self._held + new)
        end = len(text) if self.has_stopped else self._start_of_possible_stop(text)
        self._held = text[end:]
        return text[:end]

    def finish(self) -> str:
        return self._before_stop(self._held + self._read())

    def _read(self) -> str:
        return self._decode(self._context + self._unread)[len(self._decode(self._context)) :]

    def _before_stop(self, text: str) -> str:
        starts = [text.index(stop) for stop in self._stops if stop in text]
        self.has_stopped |= bool(starts)
        return text[: min(starts, default=None)]

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (n for n in range(len(text)) for stop in self._stops if stop.startswith(text[n:]))
        return next(starts, len(text))
