"""Fits requests of any number of rows into the calls that a program takes."""

import logging
import sys
from collections.abc import Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from offramp._program import Program
from offramp.ray._grouping import Grouping, count_rows
from offramp.ray._health import Health
from offramp.ray._padding import Padding
from offramp.ray._signature import Signature, Tensors


class Call(NamedTuple):
    """One run of merged requests, with the nanoseconds to merge, run and split them."""

    requests: int = 1
    rows: int = 1
    input_ns: int = 0
    infer_ns: int = 0
    output_ns: int = 0


class Answer(NamedTuple):
    outputs: Tensors
    call: Call
    """The same object in the answers that came from it."""


class Batcher:
    """Merges, splits and pads along the first axis. For one thread at a time."""

    def __init__(
        self,
        program: Program,
        signature: Signature,
        independent_rows: bool | None,
        padding: Padding | None = None,
    ) -> None:
        self.health = Health()
        self._program = program
        self._signature = signature
        self._grouping = Grouping(signature, independent_rows, padding)
        self._padded_calls = 0
        self._checked_stretch = 1.0

    def answer(
        self, requests: Sequence[Tensors], max_rows: int = sys.maxsize, guesses: int = 2
    ) -> list[Answer | Exception]:
        """Gives each request what it would get alone, be that an error."""
        answers: dict[int, Answer | Exception] = {}
        for group in self._grouping.groups(requests, max_rows):
            members = [requests[index] for index in group]
            answers.update(zip(group, self._answer_group(members, guesses), strict=True))
        return [answers[index] for index in range(len(requests))]

    def run_rows(self, requests: Sequence[Tensors], max_rows: int) -> list[Tensors]:
        """As `answer`, for rows that were never meant to meet. Any error is raised."""
        results: dict[int, Answer] = {}
        for group in self._grouping.groups(requests, max_rows):
            members = [requests[index] for index in group]
            results.update(zip(group, self._run_together(members), strict=True))
        return [results[index].outputs for index in range(len(requests))]

    def _answer_group(self, requests: list[Tensors], guesses: int) -> list[Answer | Exception]:
        try:
            answers = self._run_together(requests)
            self.health.note_success(partial(self._run_together, requests[:1]))
            if self._padding_holds(requests, answers):
                return [*answers]
        except Exception as error:
            if len(requests) == 1:
                return [self.health.blame(error)]
        return self._isolate(requests, guesses)

    def _isolate(self, requests: list[Tensors], guesses: int) -> list[Answer | Exception]:
        """Finds who failed a call, so that the others still run together.

        Most faults are an index out of range, so the first guesses are the requests with the
        wildest integers. Once one is wrong or none is left, the group is halved instead.
        """
        if not guesses:
            half = len(requests) // 2
            return self.answer(requests[:half], guesses=0) + self.answer(requests[half:], guesses=0)
        suspect = max(range(len(requests)), key=lambda index: _wildest_integer(requests[index]))
        (verdict,) = self.answer([requests[suspect]])
        others = requests[:suspect] + requests[suspect + 1 :]
        if isinstance(verdict, Exception):
            answers = self.answer(others, guesses=guesses - 1)
        else:
            answers = self._isolate(others, 0)
        answers.insert(suspect, verdict)
        return answers

    def _lengths(self, requests: list[Tensors]) -> list[int]:
        padding = self._grouping.padding if len(requests) > 1 else None
        return [padding.longest(request) if padding else 1 for request in requests]

    def _padding_holds(self, requests: list[Tensors], answers: list[Answer]) -> bool:
        """No graph proves that a model heeds its mask, so the shortest request also runs alone:
        whenever it was padded more than any before, and otherwise ever more rarely."""
        padding, lengths = self._grouping.padding, self._lengths(requests)
        if not padding or min(lengths) == max(lengths):
            return True
        self._padded_calls += 1
        stretch = max(lengths) / min(lengths)
        if stretch <= self._checked_stretch and self._padded_calls.bit_count() > 1:
            return True
        shortest = lengths.index(min(lengths))
        (alone,) = self._run_together([requests[shortest]])
        if name := padding.changed_output(answers[shortest].outputs, alone.outputs):
            logging.getLogger("ray.serve").warning(
                f'padding changes output "{name}", so only requests of one length will be merged'
            )
            self._grouping.padding = None
            return False
        self._checked_stretch = max(stretch, self._checked_stretch)
        return True

    def _run_together(self, requests: list[Tensors]) -> list[Answer]:
        started = perf_counter_ns()
        if not self._grouping.has_rows(requests[0]):
            (request,) = requests
            return [Answer(self._call(request), Call(infer_ns=perf_counter_ns() - started))]
        lengths = self._lengths(requests)
        padding = self._grouping.padding if min(lengths) < max(lengths) else None
        inputs = padding.merge(requests, max(lengths)) if padding else _concatenate(requests)
        merged = perf_counter_ns()
        outputs = self._run_in_pieces(inputs)
        ran = perf_counter_ns()
        results, rows = [], 0
        for request in requests:
            own = _take(outputs, slice(rows, rows + count_rows(request)))
            results.append(padding.trim(own, request) if padding else own)
            rows += count_rows(request)
        call = Call(len(requests), rows, merged - started, ran - merged, perf_counter_ns() - ran)
        return [Answer(result, call) for result in results]

    def _run_in_pieces(self, inputs: Tensors) -> Tensors:
        counts = self._signature.row_counts({name: x.shape for name, x in inputs.items()})
        step = max(fitting[-1] for fitting in counts)
        pieces = [_take(inputs, slice(at, at + step)) for at in range(0, count_rows(inputs), step)]
        return _concatenate([self._run_filled(piece, counts) for piece in pieces])

    def _run_filled(self, inputs: Tensors, counts: list[range]) -> Tensors:
        rows = count_rows(inputs)
        filled = min(max(rows, fitting.start) for fitting in counts if rows < fitting.stop)
        if filled > rows:
            # Copies of a real row are valid where zeros may not be.
            inputs = _take(inputs, np.minimum(np.arange(filled), rows - 1))
        return _take(self._call(inputs), slice(rows))

    def _call(self, inputs: Tensors) -> Tensors:
        outputs = self._program.run(inputs)
        return {port.name: outputs[port.name] for port in self._signature.outputs}


def _wildest_integer(tensors: Tensors) -> int:
    """A negative one counts as larger than any other."""
    integers = (x for x in tensors.values() if x.dtype.kind in "iu")
    return max((int(x.astype(np.uint64).max(initial=0)) for x in integers), default=0)


def _take(tensors: Tensors, rows: Any) -> Tensors:
    return {name: x[rows] for name, x in tensors.items()}


def _concatenate(parts: Sequence[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
