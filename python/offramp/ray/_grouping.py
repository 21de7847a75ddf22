"""Decides which requests run in one call."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from offramp.ray._padding import Padding
from offramp.ray._signature import Signature, Tensors

# A padded call has at most this many times the places of its requests,
_MOST_STRETCH = 2
# where a shorter row counts as this long, since it costs less than a call of its own would.
_SHORT_LENGTH = 16


class Load(NamedTuple):
    """What a request adds to a call. Those of one kind can be merged."""

    kind: Hashable
    rows: int
    length: int = 1


class Grouping:
    def __init__(
        self, signature: Signature, independent_rows: bool | None, padding: Padding | None = None
    ) -> None:
        if independent_rows is None:
            independent_rows = not signature.why_rows_depend()
        self.merges = independent_rows and not signature.why_no_rows()
        self.padding = padding
        self._ranks = {port.name: len(port.shape) for port in signature.inputs}

    def has_rows(self, request: Tensors) -> bool:
        """Any other request goes to the program as it is, which says what is wrong with it."""
        return (
            self.merges
            and {name: x.ndim for name, x in request.items()} == self._ranks
            and len({len(x) for x in request.values()}) == 1
            and any(x.size for x in request.values())
        )

    def load_of(self, request: Tensors) -> Load | None:
        """None for a request that runs alone."""
        if not self.has_rows(request):
            return None
        shapes = {name: x.shape for name, x in request.items()}
        length = self.padding and self.padding.length(request)
        if self.padding and length:
            shapes = {name: self.padding.shape_at(-1, name, x) for name, x in shapes.items()}
        kind = frozenset((name, x.dtype, shapes[name][1:]) for name, x in request.items())
        return Load(kind, count_rows(request), length or 1)

    def groups(self, requests: Sequence[Tensors], max_rows: int) -> Iterator[list[int]]:
        kinds: dict[Hashable, dict[int, Load]] = {}
        for index, request in enumerate(requests):
            if load := self.load_of(request):
                kinds.setdefault(load.kind, {})[index] = load
            else:
                yield [index]
        for loads in kinds.values():
            while indices := list(loads):
                group = [indices[place] for place in first_group(list(loads.values()), max_rows)]
                for index in group:
                    del loads[index]
                yield group


def first_group(loads: Sequence[Load], max_rows: int) -> list[int]:
    """The first of these loads of one kind, and those that join it: the nearest in length."""
    nearest = sorted(
        range(len(loads)), key=lambda n: abs(math.log(loads[n].length / loads[0].length))
    )
    group: list[int] = []
    rows = longest = places = 0
    for index in nearest:
        _, more_rows, length = loads[index]
        more_places = more_rows * max(length, _SHORT_LENGTH)
        padded = (rows + more_rows) * max(longest, length)
        fits = rows + more_rows <= max_rows and padded <= _MOST_STRETCH * (places + more_places)
        if fits or not group:
            group.append(index)
            rows, longest, places = rows + more_rows, max(longest, length), places + more_places
    return group


def count_rows(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))
