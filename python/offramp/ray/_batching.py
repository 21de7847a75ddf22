"""Fits requests of any number of rows into the calls that a program takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from offramp._program import Program
from offramp.ray._signature import Signature

Tensors: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Answer:
    outputs: Tensors
    merged_requests: int


class Batcher:
    """Merges, splits and pads along the first axis. For one thread at a time."""

    def __init__(
        self, program: Program, signature: Signature, independent_rows: bool | None
    ) -> None:
        self._program = program
        self._signature = signature
        if independent_rows is None:
            independent_rows = not signature.why_rows_depend()
        self.merges = independent_rows and not signature.why_no_rows()
        self._last_good: Tensors | None = None
        self._fault: Exception | None = None

    def answer(self, requests: Sequence[Tensors], max_rows: int) -> list[Answer | Exception]:
        """Gives each request what it would get alone, be that an error."""
        answers: dict[int, Answer | Exception] = {}
        for group in self._groups(requests, max_rows):
            members = [requests[index] for index in group]
            answers.update(zip(group, self._answer_group(members), strict=True))
        return [answers[index] for index in range(len(requests))]

    def run_rows(self, requests: Sequence[Tensors], max_rows: int) -> list[Tensors]:
        """As `answer`, for rows that were never meant to meet. Any error is raised."""
        results: dict[int, Tensors] = {}
        for group in self._groups(requests, max_rows):
            members = [requests[index] for index in group]
            results.update(zip(group, self._run_together(members), strict=True))
        return [results[index] for index in range(len(requests))]

    def check_health(self) -> None:
        """Fails if the program has stopped running what it once ran. Any thread may ask."""
        if fault := self._fault:
            raise fault

    def _groups(self, requests: Sequence[Tensors], max_rows: int) -> Iterator[list[int]]:
        filling: dict[object, tuple[list[int], int]] = {}
        for index, request in enumerate(requests):
            if not self._has_rows(request):
                yield [index]
                continue
            kind = frozenset((name, x.dtype, x.shape[1:]) for name, x in request.items())
            group, rows = filling.get(kind, ([], 0))
            if group and rows + _count(request) > max_rows:
                yield group
                group, rows = [], 0
            group.append(index)
            filling[kind] = group, rows + _count(request)
        yield from (group for group, _ in filling.values())

    def _has_rows(self, request: Tensors) -> bool:
        """Any other request goes to the program as it is, which says what is wrong with it."""
        return (
            self.merges
            and {name: x.ndim for name, x in request.items()}
            == {port.name: len(port.shape) for port in self._signature.inputs}
            and len({len(x) for x in request.values()}) == 1
            and any(x.size for x in request.values())
        )

    def _answer_group(self, requests: list[Tensors]) -> list[Answer | Exception]:
        try:
            if len(requests) == 1 and self._fits(requests[0]):
                return [Answer(self._call(requests[0]), 1)]
            return [Answer(x, len(requests)) for x in self._run_together(requests)]
        except Exception as error:
            if len(requests) == 1:
                return [self._blamed(error)]
        return [answer for request in requests for answer in self._answer_group([request])]

    def _blamed(self, error: Exception) -> Exception:
        """Tells a bad request from a broken GPU, by repeating a call that ran."""
        try:
            if self._last_good is not None:
                self._call(self._last_good)
        except Exception as fault:
            self._fault = fault
            return RuntimeError(f"the program no longer runs: {fault}")
        return error

    def _fits(self, request: Tensors) -> bool:
        return not self._has_rows(request) or any(
            _count(request) in counts for counts in self._row_counts(request)
        )

    def _run_together(self, requests: list[Tensors]) -> list[Tensors]:
        if not self._has_rows(requests[0]):
            return [self._call(request) for request in requests]
        inputs = _concatenate(requests)
        step = max(counts[-1] for counts in self._row_counts(inputs))
        pieces = [_take(inputs, slice(at, at + step)) for at in range(0, _count(inputs), step)]
        outputs = _concatenate([self._run_padded(piece) for piece in pieces])
        ends = np.cumsum([_count(request) for request in requests])
        return [
            _take(outputs, slice(end - _count(request), end))
            for request, end in zip(requests, ends, strict=True)
        ]

    def _run_padded(self, inputs: Tensors) -> Tensors:
        rows = _count(inputs)
        padded = min(max(rows, c.start) for c in self._row_counts(inputs) if rows < c.stop)
        if padded > rows:
            # Copies of a real row are valid where zeros may not be.
            inputs = _take(inputs, np.minimum(np.arange(padded), rows - 1))
        return _take(self._call(inputs), slice(rows))

    def _row_counts(self, inputs: Tensors) -> list[range]:
        return self._signature.row_counts({name: x.shape for name, x in inputs.items()})

    def _call(self, inputs: Tensors) -> Tensors:
        outputs = self._program.run(inputs)
        self._last_good, self._fault = inputs, None
        return {port.name: outputs[port.name] for port in self._signature.outputs}


def _count(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def _take(tensors: Tensors, rows: Any) -> Tensors:
    return {name: x[rows] for name, x in tensors.items()}


def _concatenate(parts: Sequence[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
