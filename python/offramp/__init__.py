"""Offramp runs a model on TensorRT where it can, runs the rest itself, and says which and why."""

import importlib
from types import ModuleType

from offramp._api import calibrate, compile, explain, load, set_log_level
from offramp._core import Error, OptionError
from offramp._core import version as __version__
from offramp._generator import Generator, Token, TokenStream
from offramp._operators import register_kernel, register_lowering
from offramp._optimize import optimize, reports
from offramp._program import Context, Port, Program
from offramp._report import Report

__all__ = [
    "Context",
    "Error",
    "Generator",
    "OptionError",
    "Port",
    "Program",
    "Report",
    "Token",
    "TokenStream",
    "__version__",
    "calibrate",
    "compile",
    "explain",
    "load",
    "optimize",
    "register_kernel",
    "register_lowering",
    "reports",
    "set_log_level",
]


def __getattr__(name: str) -> ModuleType:
    # Imported on first use, since each needs a package that Offramp does not.
    if name in ("onnx_backend", "onnxruntime", "ray"):
        return importlib.import_module(f"offramp.{name}")
    raise AttributeError(f"module 'offramp' has no attribute {name!r}")
