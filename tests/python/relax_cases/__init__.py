"""Relax modules of several operators each, and TVM's own results for them on the CPU."""

from relax_cases import operators, programs  # noqa: F401 (They fill CASES.)
from relax_cases.modules import CASES

__all__ = ["CASES"]
