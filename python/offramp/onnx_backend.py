"""ONNX's standard Backend interface. It needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import offramp
from offramp import _core

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, program: offramp.Program) -> None:
        self.program = program

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if isinstance(inputs, Mapping):
            results = self.program(**inputs)
        else:
            results = self.program(*(inputs if isinstance(inputs, Sequence) else [inputs]))
        names = [port.name for port in self.program.outputs]
        outputs = base.namedtupledict("Outputs", names)
        return outputs(*results) if len(names) != 1 else outputs(results)


def supports_device(device: str) -> bool:
    return device == "CPU" or (device in ("CUDA", "CUDA:0") and _core.has_gpu())


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    try:
        offramp.explain(model, **_for_device(device, options))
    except offramp.Error:
        return False
    return True


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Compiles the model. The keywords are those of `offramp.compile`."""
    return _Prepared(offramp.compile(model, **_for_device(device, options)))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node. `outputs_info` is part of the interface, but Offramp infers the outputs."""
    helper = onnx.helper
    values = dict(zip(filter(None, node.input), inputs, strict=True))
    declared = [_declare(name, value) for name, value in values.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    version = opset_version or (1 if node.domain else onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(node.domain, version)],
    )
    return run_model(model, values, device, **options)


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    """A list of arrays is a sequence."""
    helper = onnx.helper
    is_sequence = isinstance(value, list) and value and isinstance(value[0], np.ndarray)
    array = np.asarray(value[0] if is_sequence else value)
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    if not is_sequence:
        return helper.make_tensor_value_info(name, dtype, array.shape)
    has_one_rank = all(x.ndim == array.ndim for x in value)
    shape = [None] * array.ndim if has_one_rank else None
    return helper.make_tensor_sequence_value_info(name, dtype, shape)


def _for_device(device: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if not supports_device(device):
        raise offramp.Error(f'the device "{device}" is not available')
    # ONNX's test runner passes a case's tolerances along with the options.
    known = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return {"backends": ["onednn"]} | known if device == "CPU" else known
