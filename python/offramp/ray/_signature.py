"""What a program takes and gives, and what that says about its rows."""

import dataclasses
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from offramp._core import OptionError
from offramp._program import Port

Shapes = Mapping[str, Sequence[int]]


@dataclasses.dataclass(frozen=True)
class Signature:
    inputs: list[Port]
    outputs: list[Port]
    sizes: Mapping[str, Sequence[int]]
    """The least and the greatest value of each size that has a range."""
    profiles: Sequence[Mapping[str, Sequence[Sequence[int]]]]
    """For each input, its least, typical and greatest shape."""
    dependent_rows: Mapping[str, str]
    """The outputs whose rows are not proved independent, each with the reason."""

    @staticmethod
    def parse(description: Mapping[str, Any], dependent_rows: Mapping[str, str]) -> "Signature":
        """From what `offramp inspect --json` prints."""
        inputs, outputs = (
            [Port(x["name"], np.dtype(x["dtype"]), tuple(x["shape"])) for x in description[role]]
            for role in ("inputs", "outputs")
        )
        profiles = description["options"].get("profiles", [])
        return Signature(inputs, outputs, description["sizes"], profiles, dependent_rows)

    def with_outputs(self, names: Sequence[str]) -> "Signature":
        ports = {port.name: port for port in self.outputs}
        if isinstance(names, str) or not names or not set(names) <= ports.keys():
            raise OptionError(f"outputs is {names!r}, but must list some of {list(ports)}")
        return dataclasses.replace(self, outputs=[ports[name] for name in dict.fromkeys(names)])

    def has_fixed_batch(self) -> bool:
        return not self.why_no_rows() and isinstance(self.inputs[0].shape[0], int)

    def why_no_rows(self) -> str | None:
        """None if the first axis of every tensor counts the rows, and no other axis does."""
        if not self.inputs:
            return "the model has no inputs"
        batch = self._batch_extents()
        given = _symbols(extent for port in self.inputs for extent in port.shape[1:])
        given -= _symbols(batch)
        for role, ports in (("input", self.inputs), ("output", self.outputs)):
            for port in ports:
                described = f'{role} "{port.name}" has shape {list(port.shape)}'
                if not port.shape or port.shape[0] == 0 or port.shape[0] not in batch:
                    return f"{described}, whose first axis is not the batch"
                if not _symbols(port.shape[1:]) <= given:
                    return f"{described}, so the shape of a row depends on the other rows"
        return None

    def why_rows_depend(self) -> str | None:
        """None if each row of every output is proved to come from that row of the inputs alone."""
        for port in self.outputs:
            if reason := self.dependent_rows.get(port.name):
                return f'the rows of output "{port.name}" are not proved independent: {reason}'
        return None

    def row_counts(self, shapes: Shapes) -> list[range]:
        """How many rows a call may have, if its inputs are otherwise shaped like these."""
        batch = self.inputs[0].shape[0]
        if isinstance(batch, int):
            return [range(batch, batch + 1)]
        ranges = [self.sizes.get(str(x), (0, sys.maxsize - 1)) for x in self._batch_extents()]
        least, most = max(low for low, _ in ranges), min(high for _, high in ranges)
        fitting = [
            range(
                max([least, *(low[0] for low, _, _ in profile.values())]),
                min([most, *(high[0] for _, _, high in profile.values())]) + 1,
            )
            for profile in self.profiles
            if all(
                low[axis] <= shapes[name][axis] <= high[axis]
                for name, (low, _, high) in profile.items()
                for axis in range(1, len(low))
            )
        ]
        return [counts for counts in fitting if counts] or [range(least, most + 1)]

    def _batch_extents(self) -> list[int | str]:
        """An export may give the batch size another name in each input."""
        extents = [port.shape[0] for port in self.inputs if port.shape]
        return extents if all(str(x).isidentifier() for x in extents) else extents[:1]


def _symbols(extents: Iterable[int | str]) -> set[str]:
    """The names in expressions such as `floor(height + 1, 2)`, but for those of functions."""
    text = " ".join(extent for extent in extents if isinstance(extent, str))
    return set(re.findall(r"\b[^\W\d]\w*\b(?!\()", text))
