"""What a program takes and gives, and what that says about its rows."""

import dataclasses
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from offramp._core import Error, OptionError
from offramp._program import Port
from offramp.ray._sizes import symbols_in

Shapes = Mapping[str, Sequence[int]]
Tensors: TypeAlias = dict[str, NDArray[Any]]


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
    has_state: bool = False
    """The key of its random numbers does not count, since any caller may draw the next."""
    precision: str = "fp32"

    @staticmethod
    def parse(description: Mapping[str, Any], dependent_rows: Mapping[str, str]) -> "Signature":
        """From what `offramp inspect --json` prints."""
        inputs, outputs = (
            [Port(x["name"], np.dtype(x["dtype"]), tuple(x["shape"])) for x in description[role]]
            for role in ("inputs", "outputs")
        )
        options = description["options"]
        return Signature(
            inputs,
            outputs,
            description["sizes"],
            options.get("profiles", []),
            dependent_rows,
            description["states"] > description["random_states"],
            options.get("precision", "fp32"),
        )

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
        given = symbols_in(extent for port in self.inputs for extent in port.shape[1:])
        given -= symbols_in(batch)
        for role, ports in (("input", self.inputs), ("output", self.outputs)):
            for port in ports:
                described = f'{role} "{port.name}" has shape {list(port.shape)}'
                if not port.shape or port.shape[0] == 0 or port.shape[0] not in batch:
                    return f"{described}, whose first axis is not the batch"
                if not symbols_in(port.shape[1:]) <= given:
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

    def expect_within_range(self, shapes: Shapes, first_axis: int) -> None:
        """Refuses an input that is too large on `first_axis` or a later one."""
        for port in self.inputs:
            shape = shapes.get(port.name, ())
            for axis in range(first_axis, len(shape)):
                extent = port.shape[axis]
                most = extent if isinstance(extent, int) else self.sizes.get(extent, [math.inf])[-1]
                if shape[axis] > most:
                    raise Error(
                        f'input "{port.name}" has shape {list(shape)}, '
                        f"but the program takes at most {most} on axis {axis}"
                    )

    def _batch_extents(self) -> list[int | str]:
        """An export may give the batch size another name in each input."""
        extents = [port.shape[0] for port in self.inputs if port.shape]
        return extents if all(str(x).isidentifier() for x in extents) else extents[:1]
