"""The functions that make programs and reports."""

import functools
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, TypeVar

from offramp import _core, _relax, _samples, _torch
from offramp._calling import Origin
from offramp._program import Program
from offramp._report import Report

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch.nn import Module
    from tvm import IRModule

Model: TypeAlias = (
    "str | os.PathLike[str] | bytes | ModelProto | Module | ExportedProgram | IRModule"
)
Source: TypeAlias = "_core._Source"
Result = TypeVar("Result")


def compile(model: Model, **options: Any) -> Program:
    """Compiles an `.onnx`, `.pt2` or TorchScript file, or an ONNX, PyTorch or Relax model.

    The bytes of an `.onnx` file that has no external data will do for its path.
    docs/options.md lists the options. A PyTorch module or TorchScript also needs `example_inputs`,
    and takes `dynamic_shapes` as `torch.export.export` does, though `shapes` alone will do. A Relax
    module takes `params`.
    """
    return Program(*_import(model, options, _core.compile))


def explain(model: Model, **options: Any) -> Report:
    """Says where each node would go and why, and builds nothing. It takes what `compile` does."""
    report, _ = _import(model, options, _core.explain)
    return Report(report)


def calibrate(model: Model, table: str | os.PathLike[str], **options: Any) -> None:
    """Measures a model on `samples`, and writes the table that the option `calibration` takes."""
    _import(
        model,
        {"precision": "int8", **options},
        lambda source, encoded, functions, batches, _example: _core.calibrate(
            table, source, encoded, functions, batches
        ),
    )


def load(path: str | os.PathLike[str], **options: Any) -> Program:
    """Opens an `.ofr` file or a TensorRT plan. It takes only the options about this machine."""
    return Program(_core.load(path, _encode(options)))


def load_for_serving(path: str | os.PathLike[str], **options: Any) -> Program:
    """As `load`, but sequences and optionals are the tensors that stand for them, as in C++."""
    return Program(_core.load(path, _encode(options)), tensors_only=True)


def set_log_level(level: Literal["debug", "info", "warning", "error"]) -> None:
    """Sets the least severe level written to stderr, for TensorRT's messages too."""
    _core.set_log_level(level)


def _import(
    model: Model,
    options: dict[str, Any],
    consume: Callable[
        [Source, str, dict[str, _core.Function], _samples.Batches | None, _samples.Example | None],
        Result,
    ],
) -> tuple[Result, Origin | None]:
    batches = _samples.take_batches(options)
    if _relax.is_module(model):
        model = _relax.translate(model, options.pop("params", None))
    if "params" in options:
        raise _core.OptionError("params is only for a Relax module")
    if not _torch.is_model(model):
        for name in options.keys() & {"example_inputs", "dynamic_shapes"}:
            raise _core.OptionError(f"{name} is only for a PyTorch module or TorchScript")
        try:
            return consume(_source(model), _encode(options), {}, batches, None), None
        except _core.NodeError as error:
            raise _core.Error(
                f"{error}\n  hint: if you trust the file, pass torch.export.load(path), "
                "so that PyTorch can decompose or run what is missing"
            ) from None

    from offramp._quantized.loaded import packed_layers
    from offramp._torch.capture import capture, capture_squeezed
    from offramp._torch.ranges import spans_of
    from offramp._torch.storages import merged_inputs, weights_of
    from offramp._torch.tensors import default_to_own_gpu
    from offramp._torch.translate import translate
    from offramp._torch.trees import result_tree

    examples, dynamic = options.pop("example_inputs", None), options.pop("dynamic_shapes", None)
    default_to_own_gpu(options, model, examples)
    encoded = _encode(options)
    _core.check_options(encoded, batches)
    with packed_layers(model):
        exported = capture(model, examples, dynamic, spans_of(json.loads(encoded)))
        example = _samples.example_of(exported)
        result = translate(
            exported,
            lambda archive, functions: consume(archive, encoded, functions, batches, example),
        )
        if isinstance(result, _core.Model):
            for at_one, other in capture_squeezed(model, examples, exported):
                translate(other, functools.partial(result.add_alternative, at_one))
    nesting = functools.partial(result_tree, exported.call_spec.out_spec)
    return result, Origin(nesting, weights_of(exported), merged_inputs(exported))


def _source(model: Any) -> Source:
    if isinstance(model, str | os.PathLike):
        return model
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if type(model).__name__ != "ModelProto":
        raise _core.Error(
            "a model is a path, an onnx.ModelProto or its bytes, a PyTorch module or exported "
            f"program, or a Relax IRModule, but this is a {type(model).__name__}"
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
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Iterable):
            return list(value)
        if isinstance(value, SupportsIndex):
            return operator.index(value)
        if isinstance(value, SupportsFloat):
            return float(value)
        raise _core.OptionError(f"{value!r} cannot be the value of an option")

    return json.dumps(options, default=plain)
