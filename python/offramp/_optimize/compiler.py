"""The options that one module was optimized with, and the reports that have come of them."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from offramp import _core
from offramp._api import _encode
from offramp._generator import check_sizes, weights_only
from offramp._report import PyTorchReport, Report, Work
from offramp._torch.dynamo import OPTIONS_ABOUT_INPUTS, Backend, check_freezing

_GENERATOR_OPTIONS = ("max_tokens", "max_batch", "cache_tokens", "cache_precision")


class Compiler:
    """PyTorch keeps every back end for good, so this must not refer to the module."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._given = {name: x for name, x in options.items() if name != "on_report"}
        self._on_report = options.get("on_report", lambda report: None)
        self.options = weights_only(self._given)
        freezes = self.options.pop("freeze", False)
        check_freezing(freezes, {})
        for name in self.options.keys() & {*OPTIONS_ABOUT_INPUTS, "refittable"}:
            raise _core.OptionError(
                f"{name} is not an option of optimize, whose graphs and inputs are not fixed\n"
                "  hint: use offramp.compile on the part that needs it"
            )
        self.generator_options = {
            name: self.options.pop(name) for name in _GENERATOR_OPTIONS if name in options
        }
        check_sizes(**self.generator_options)
        _core.check_options(_encode(self.options))
        precision = self.options.get("precision") or "fp32"
        self.freezes = freezes or _core.is_quantized(precision)
        # A generator would otherwise convert each weight for each token.
        self.copies_for_generating = freezes or precision not in ("fp32", "tf32")
        # Calls take turns, since one may move weights, hide adapters, or export the module.
        self.turn = threading.RLock()
        self.reports: list[Report] = []
        self._reasons: set[tuple[str, str]] = set()
        self.backend = Backend(self.options, self.freezes, self.add, self.leave, owns_weights=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiler, (self._given,)

    def add(self, report: Report) -> None:
        self.reports.append(report)
        self._on_report(report)

    def leave(self, work: Sequence[Work], reason: str) -> bool:
        """Reports that this stays in PyTorch. Returns whether that is news."""
        key = work[0].name + work[0].source, reason
        if key in self._reasons:
            return False
        self._reasons.add(key)
        self.add(PyTorchReport(work, reason))
        return True

    def give_up(self, work: Work, reason: str) -> None:
        """As `leave`, for what the user would not expect."""
        if self.options.get("require_full"):
            raise _core.Error(f"require_full is set, but {work.name} stays in PyTorch: {reason}")
        if self.leave([work], reason):
            warnings.warn(f"Offramp leaves {work.name} to PyTorch: {reason}", stacklevel=1)
