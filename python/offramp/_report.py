"""Where each node went, and why."""

import json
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

    def __repr__(self) -> str:
        return self._report.summary().rstrip()
