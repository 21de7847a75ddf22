"""Where each node went, and why."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from offramp import _core


class Report:
    """Prints as a summary. `to_dict` has every node."""

    def __init__(self, report: _core.Report) -> None:
        self._report = report

    def to_dict(self) -> dict[str, Any]:
        """The form that `offramp explain --json` prints."""
        result: dict[str, Any] = json.loads(self._report.to_json())
        return result

    def save_html(self, path: str | os.PathLike[str], title: str = "") -> None:
        """Writes one page that draws the graph, and needs no other file and no network."""
        try:
            Path(path).write_text(self._report.to_html(title), encoding="utf-8")
        except OSError as error:
            raise _core.Error(f"cannot write {os.fspath(path)!r}: {error.strerror}") from error

    def __repr__(self) -> str:
        return self._report.summary().rstrip()


class Work(NamedTuple):
    """An operator, or a function of Python's."""

    name: str
    op: str
    module: str = ""
    source: str = ""


class PyTorchReport(Report):
    """Of what `optimize` could not make a graph of, or could not compile."""

    _LISTS = (
        *("unavailable", "values", "inputs", "outputs", "contenders", "contests"),
        *("kept_in_fp32", "kept_in_float", "quantized"),
    )

    def __init__(self, work: Sequence[Work], reason: str) -> None:
        self._work, self._reason = work, reason

    def to_dict(self) -> dict[str, Any]:
        place = {"backend": "pytorch", "inputs": [], "outputs": []}
        unknown = {"reason": self._reason, "flops": 0, "flops_are_known": False}
        return {name: [] for name in self._LISTS} | {
            "device": "PyTorch's",
            "backends": ["pytorch"],
            "nodes": [x._asdict() | {"source_op": x.op} | place | unknown for x in self._work],
            "regions": [place | {"nodes": [x.name for x in self._work], "engine_bytes": 0}],
            "sizes": {},
            "precision": "fp32",
            "weight_bytes": 0,
            "from_cache": False,
        }

    def save_html(self, path: str | os.PathLike[str], title: str = "") -> None:
        raise _core.Error(f"there is no graph to draw, since {self}")

    def __repr__(self) -> str:
        first = self._work[0]
        what = first.name if len(self._work) == 1 else f"a graph of {len(self._work)} nodes"
        where = f" at {first.source}" if first.source else ""
        return f"{what}{where} stays in PyTorch: {self._reason}"
