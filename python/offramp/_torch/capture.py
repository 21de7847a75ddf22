"""Turns modules and TorchScript into exported programs."""

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp import _core
from offramp._torch import scripts
from offramp._torch.comparisons import with_guards_against_one
from offramp._torch.distributed import on_shards
from offramp._torch.failures import explained
from offramp._torch.identities import as_given
from offramp._torch.ranges import Spans, fitted, hold_to_spans
from offramp._torch.rewriting import Rewriter
from offramp._torch.small_sizes import admit_small_sizes, export_at_one, places_of, squeezed_sizes
from offramp._torch.tracing import Example, export, trace


def capture(
    model: Any, example_inputs: Any, dynamic_shapes: Any, spans: Spans | None = None
) -> Any:
    if isinstance(model, torch.export.ExportedProgram):
        if example_inputs is not None or dynamic_shapes is not None:
            raise _core.OptionError(
                "an ExportedProgram has its inputs already, "
                "so it takes neither example_inputs nor dynamic_shapes"
            )
        return with_guards_against_one(model)
    if example_inputs is None:
        raise _core.OptionError(
            "a PyTorch model is traced on an example, and none is given\n"
            "  hint: pass example_inputs=(x, ...), or a dict by the names of forward's arguments"
        )
    with explained():
        if isinstance(model, str | os.PathLike):
            # Newer versions of PyTorch still read these files, but have no `torch.jit.load`.
            model = torch.jit._serialization.load(model)
        if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            model = from_torchscript(model, _detached(example_inputs))
        scripts.expect_no_state_within(model)
        spans = spans if spans and dynamic_shapes is None else {}
        example = fitted(model, _example(model, example_inputs, dynamic_shapes), spans)
        with on_shards(model) as module, Rewriter() as rewriter:
            program = rewriter.settled(lambda: trace(module, example))
            given = _leaves_of(model, example_inputs)
            program, example = as_given(program, module, example, given)
            hold_to_spans(program, module, example, spans)
            admit_small_sizes(program, module, example)
        return program


def capture_squeezed(
    model: Any, example_inputs: Any, program: Any
) -> Iterator[tuple[list[tuple[int, int]], Any]]:
    """Further exports of a model, for the calls in which it squeezes away an axis that varies. With
    each come the inputs and the axes that are 1 there."""
    is_script = isinstance(
        model, str | os.PathLike | torch.jit.ScriptModule | torch.jit.ScriptFunction
    )
    is_export = isinstance(model, torch.export.ExportedProgram)
    cases = squeezed_sizes(program, is_proven=not is_export)
    if not cases or is_script or (is_export and program.example_inputs is None):
        return
    if is_export:
        args, kwargs = program.example_inputs
        model, example = program.module(check_guards=False), Example(args, kwargs, None)
    else:
        example = _example(model, example_inputs, None)
    for symbols in cases:
        if other := export_at_one(program, model, example, symbols):
            yield places_of(program, symbols), other


def capture_graph(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Any:
    """For a graph that keeps no state, and whose caller guards its sizes."""
    with explained():
        return export(module, _example(module, example_inputs, dynamic_shapes))


def _example(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Example:
    call = _bind(inspect.signature(model.forward), example_inputs)
    if isinstance(dynamic_shapes, torch.export.ShapesCollection):
        # It knows the examples by their identity.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, call.args, call.kwargs)
    args, kwargs = _detached((call.args, call.kwargs))
    return Example(args, kwargs, dynamic_shapes)


def _leaves_of(model: Any, example_inputs: Any) -> list[Any]:
    call = _bind(inspect.signature(model.forward), example_inputs)
    return list(pytree.tree_leaves((call.args, call.kwargs)))


def _detached(examples: Any) -> Any:
    """An export would guard on what an example is a view of, and take two for one tensor."""

    def detach(tensor: Any) -> Any:
        if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta:
            return tensor.detach()
        # A slice of a storage has the same memory, but counts as another.
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(tensor.untyped_storage()[:], *layout)

    return pytree.tree_map_only(torch.Tensor, detach, examples)


def _bind(signature: inspect.Signature, example_inputs: Any) -> inspect.BoundArguments:
    """What can go by position then does, so that the program takes it either way."""
    try:
        if isinstance(example_inputs, Mapping):
            return signature.bind(**example_inputs)
        if isinstance(example_inputs, tuple | list):
            return signature.bind(*example_inputs)
        return signature.bind(example_inputs)
    except TypeError as error:
        raise _core.OptionError(f"example_inputs do not fit forward{signature}: {error}") from None


def from_torchscript(script: Any, example_inputs: Any) -> Any:
    """A module with the script's signature. PyTorch's converter renames the arguments and makes
    every extent dynamic, so its result is not the export that was asked for."""
    is_module = isinstance(script, torch.jit.ScriptModule)
    arguments = script.forward.schema.arguments[1:] if is_module else script.schema.arguments
    signature = inspect.Signature(
        [
            inspect.Parameter(
                argument.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=(
                    argument.default_value
                    if argument.has_default_value()
                    else inspect.Parameter.empty
                ),
            )
            for argument in arguments
        ]
    )

    def complete(call: inspect.BoundArguments) -> tuple[Any, ...]:
        call.apply_defaults()
        return call.args

    def forward(*args: Any, **kwargs: Any) -> Any:
        return module.script(*complete(signature.bind(*args, **kwargs)))

    example = complete(_bind(signature, example_inputs))
    module = torch.nn.Module()
    module.script = scripts.convert(script, example)
    forward.__signature__ = signature  # type: ignore[attr-defined]
    module.forward = forward
    return module
