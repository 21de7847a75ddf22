"""The worker of a Ray Data stage. It takes Arrow tables, so other columns pass unconverted."""

from typing import Any

import numpy as np
import pyarrow
import ray
from numpy.typing import NDArray
from ray.data.block import BlockAccessor

from offramp._core import Error
from offramp.ray._batching import Batcher
from offramp.ray._shipping import Shipped, Worker
from offramp.ray._signature import Signature, Tensors


def expect_columns(signature: Signature, independent_rows: bool | None) -> None:
    if signature.has_state:
        raise Error(
            "the model has state, which workers cannot share or recover\n"
            "  hint: make the state an input and an output"
        )
    if reason := signature.why_no_rows():
        raise Error(
            f"the model cannot run over rows, since {reason}\n"
            "  hint: every input needs a batch axis, and outputs=[...] leaves out other outputs"
        )
    if independent_rows is None and (reason := signature.why_rows_depend()):
        raise Error(
            f"{reason}\n  hint: give batch_size=1 and independent_rows=False to run each row "
            "alone, or independent_rows=True if you know that no row affects another"
        )
    for port in signature.inputs + signature.outputs:
        if port.dtype.kind not in "biuf" or port.dtype.type.__module__ != "numpy":
            raise Error(f'"{port.name}" is of {port.dtype}, which a column cannot hold')


class Stage:
    def __init__(
        self, file: Shipped, worker: Worker, signature: Signature, independent_rows: bool | None
    ) -> None:
        self._signature = signature
        self._batcher = Batcher(worker.load(ray.get(file)), signature, independent_rows)

    def __call__(self, table: pyarrow.Table) -> pyarrow.Table:
        return run_table(self._batcher, self._signature, table)


def run_table(batcher: Batcher, signature: Signature, table: pyarrow.Table) -> pyarrow.Table:
    names = [port.name for port in signature.inputs]
    for name in names:
        if name not in table.column_names:
            raise Error(f'input "{name}" is not among the columns, {table.column_names}')
        if _has_nulls(table[name]):
            raise Error(f'column "{name}" has missing values')
    others = [name for name in table.column_names if name not in names]
    for port in signature.outputs:
        if port.name in others:
            raise Error(f'output "{port.name}" would replace a column\n  hint: rename the column')

    columns = BlockAccessor.for_block(table.select(names)).to_numpy()
    assert isinstance(columns, dict)
    results = batcher.run_rows(_requests(columns), table.num_rows)
    outputs = BlockAccessor.batch_to_arrow_block(
        {name: _column([result[name] for result in results]) for name in results[0]}
    )
    return pyarrow.table(
        {name: table[name] for name in others} | {name: outputs[name] for name in results[0]}
    )


def _has_nulls(column: Any) -> bool:
    """NumPy would make NaN of them, at any depth."""
    if isinstance(column, pyarrow.ChunkedArray):
        return any(map(_has_nulls, column.chunks))
    is_list = hasattr(column.type, "value_field")
    return column.null_count > 0 or (is_list and _has_nulls(column.flatten()))


def _requests(columns: Tensors) -> list[Tensors]:
    """The whole batch, or each row by itself if their shapes differ."""
    rows = {name: list(map(_dense, x)) for name, x in columns.items() if x.dtype == object}
    if all(len({x.shape for x in values}) == 1 for values in rows.values()):
        return [columns | {name: np.stack(values) for name, values in rows.items()}]
    return [
        {name: np.asarray(x)[np.newaxis] for name, x in zip(columns, row, strict=True)}
        for row in zip(*(rows.get(name, x) for name, x in columns.items()), strict=True)
    ]


def _dense(value: Any) -> NDArray[Any]:
    """Arrow gives a list of lists as an array of arrays."""
    array = np.asarray(value)
    if array.dtype != object or array.ndim == 0:
        return array
    parts = list(map(_dense, array))
    if len({part.shape for part in parts}) != 1:
        raise Error("a row holds lists of different lengths, which make no tensor")
    return np.stack(parts)


def _column(parts: list[NDArray[Any]]) -> Any:
    if len({part.shape[1:] for part in parts}) == 1:
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    return [row for part in parts for row in part]
