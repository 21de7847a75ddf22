"""The functions that make programs and reports."""

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypeAlias

from offramp import _core
from offramp._program import Program
from offramp._report import Report

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "str | os.PathLike[str] | ModelProto"


def compile(model: Model, **options: Any) -> Program:
    """Compiles an `.onnx` file or an `onnx.ModelProto`. docs/options.md lists the options."""
    return Program(_core.compile(_source(model), _encode(options)))


def explain(model: Model, **options: Any) -> Report:
    """Says where each node would go and why, and builds nothing."""
    return Report(_core.explain(_source(model), _encode(options)))


def load(path: str | os.PathLike[str], **options: Any) -> Program:
    """Opens an `.ofr` file. It takes only the options about this machine, such as `threads`."""
    return Program(_core.load(path, _encode(options)))


def set_log_level(level: Literal["debug", "info", "warning", "error"]) -> None:
    """Sets the least severe level written to stderr, for TensorRT's messages too."""
    _core.set_log_level(level)


def _source(model: Model) -> str | os.PathLike[str] | bytes:
    if isinstance(model, str | os.PathLike):
        return model
    if type(model).__name__ != "ModelProto":
        raise _core.Error(
            f"a model is a path or an onnx.ModelProto, but this is a {type(model).__name__}"
        )
    try:
        return bytes(model.SerializeToString())
    except Exception as error:
        raise _core.Error(
            f"cannot serialize the model: {error}\n"
            "  hint: save a model of over 2 GB with external data, and give its path"
        ) from error


def _encode(options: Mapping[str, Any]) -> str:
    def plain(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Iterable):
            return list(value)
        if isinstance(value, SupportsIndex):
            return operator.index(value)
        raise _core.OptionError(f"{value!r} cannot be the value of an option")

    return json.dumps(options, default=plain)
