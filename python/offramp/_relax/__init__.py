"""The front end for TVM Relax, which translates a module to ONNX for the compiler to import.

Importing this package imports neither tvm nor onnx.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from offramp._core import Error

if TYPE_CHECKING:
    from onnx import ModelProto


def is_module(model: object) -> bool:
    """Whether it is a `tvm.IRModule`, of which there are none until someone has imported tvm."""
    tvm = sys.modules.get("tvm")
    return tvm is not None and isinstance(model, tvm.IRModule)


def translate(module: Any, params: Mapping[str, Any] | Sequence[Any] | None = None) -> "ModelProto":
    """The module's entry function, with `params` as its weights: by name, or its last ones."""
    try:
        from offramp._relax.module import translate_module
    except ImportError as error:
        raise Error(
            f"cannot read a Relax module: {error}\n  hint: pip install 'offramp[tvm]'"
        ) from error
    return translate_module(module, params)
