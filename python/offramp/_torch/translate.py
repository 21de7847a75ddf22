"""Gets an exported program through the importer, whatever operators it holds."""

import contextlib
import copy
import dataclasses
import io
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch._export.serde.serialize import serialize

from offramp import _core
from offramp._torch import trees
from offramp._torch.decompose import decompose, is_known, operators_in, operators_of
from offramp._torch.fallback import Fallback, name_of
from offramp._torch.forms import has_writes
from offramp._torch.storages import expect_sharing_is_recorded, file_of
from offramp._torch.tracing import SHOWS_EVERY_FORK

Result = TypeVar("Result")


def translate(
    exported: Any, consume: Callable[[bytes, dict[str, _core.Function]], Result]
) -> Result:
    """Calls `consume` with an archive and the functions that it needs, until it imports.

    The importer may refuse a call of an operator that it has. That operator is then decomposed
    too, and if the call is still there and still refused, it is left to PyTorch.
    """
    expect_sharing_is_recorded(exported)
    refused: set[Any] = set()
    while True:
        program = decompose(exported, refused)
        notes = _notes(exported, program is not exported)
        fallback = Fallback(program.graph_module)
        for node in list(program.graph.nodes):
            if unknown := _unknown_operator(node):
                fallback.take(
                    node, unknown, f"{unknown} has no importer, decomposition or lowering"
                )
        while True:
            try:
                return consume(archive_of(program, notes), fallback.functions())
            except _core.NodeError as error:
                name = error.nodes[0].partition("/")[0]
                node = next((x for x in program.graph.nodes if x.name == name), None)
                if node is None or not isinstance(node.target, torch._ops.OperatorBase):
                    raise
                if node.target not in refused:
                    refused.add(node.target)
                    break
                reason = str(error).replace("the model: ", "", 1)
                if not fallback.take(node, name_of(node.target), reason):
                    raise


def archive_of(program: Any, notes: str) -> bytes:
    """What `torch.export.save` writes, less what the importer does not read."""
    bare = _without_weights(program)
    # Only among the state dict, or among the constants, do tensors of one storage get one file.
    stored = set(map(file_of, program.state_dict.values())) - {None}
    tensors = {name: x for name, x in program.constants.items() if file_of(x) in stored}
    bare._state_dict = _with_storages(program.state_dict | tensors)
    bare._constants = _with_storages(
        {name: x for name, x in program.constants.items() if name not in tensors}
    )
    buffer = io.BytesIO()
    with _serializing():
        torch.export.save(bare, buffer, extra_files={"offramp.json": notes})
    return buffer.getvalue()


def _notes(exported: Any, is_decomposed: bool) -> str:
    """What the importer must know besides, to tell where the strides of a call matter."""
    module = exported.graph_module
    notes = {"shows_every_fork": module.meta.get(SHOWS_EVERY_FORK, False)}
    if is_decomposed and (has_writes(module) or _sets_data(module)):
        with _serializing():
            notes["undecomposed"] = json.loads(
                serialize(_without_weights(exported)).exported_program
            )
    return json.dumps(notes)


def _sets_data(module: Any) -> bool:
    return torch.ops.aten._has_compatible_shallow_copy_type.default in operators_in(module)


def _without_weights(program: Any) -> Any:
    entry = program.module_call_graph[0]
    signature = dataclasses.replace(
        entry.signature,
        in_spec=trees.storable(entry.signature.in_spec),
        out_spec=trees.storable(entry.signature.out_spec),
    )
    bare = copy.copy(program)
    bare._example_inputs = None
    bare._module_call_graph = [dataclasses.replace(entry, signature=signature)]
    bare._state_dict, bare._constants = {}, {}
    bare.validate = lambda: None  # It would look for each weight in its usual place.
    return bare


@contextlib.contextmanager
def _serializing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _core.Error(f"PyTorch cannot serialize the exported program: {error}") from error


def _with_storages(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the whole storage of each weight that skips or repeats elements. Of such a weight on a
    GPU, PyTorch would else save a dense copy, and record the strides of the original."""
    storages = {}
    for name, x in weights.items():
        if file_of(x) and not x.is_contiguous():
            storage = x.untyped_storage()
            if x.nbytes != storage.nbytes() or 0 in x.stride():
                storages[f"{name}:storage"] = x.new_empty(0).set_(storage)
    # PyTorch takes the null address of an empty weight for a place in its storage.
    empty = {name: x.clone() for name, x in weights.items() if file_of(x) and x.numel() == 0}
    return {**storages, **weights, **empty}


def _unknown_operator(node: Any) -> str | None:
    """The node's own, or one in its nested graphs, which cannot be left to PyTorch in part."""
    if node.op != "call_function":
        return None
    operators = operators_of(node)
    for operand in node.all_input_nodes:
        if operand.op == "get_attr":
            operators += operators_in(node.graph.owning_module.get_submodule(operand.target))
    return next((name_of(op) for op in operators if not is_known(op)), None)
