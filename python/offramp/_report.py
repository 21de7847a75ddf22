"""Where each node went, and why."""

import json
import os
from pathlib import Path
from typing import Any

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
