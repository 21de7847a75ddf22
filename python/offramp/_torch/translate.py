"""Gets an exported program through the importer, whatever operators it holds."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from offramp import _core
from offramp._quantized.programs import with_plain_products
from offramp._torch.archive import Archive, archive_of, graph_of
from offramp._torch.decompose import decompose, is_known, operators_in, operators_of
from offramp._torch.fallback import Fallback, name_of
from offramp._torch.forms import has_writes
from offramp._torch.storages import expect_sharing_is_recorded
from offramp._torch.tracing import SHOWS_EVERY_FORK

Result = TypeVar("Result")


def translate(
    exported: Any, consume: Callable[[Archive, dict[str, _core.Function]], Result]
) -> Result:
    """Calls `consume` with an archive and the functions that it needs, until it imports.

    The importer may refuse a call of an operator that it has. That operator is then decomposed
    too, and if the call is still there and still refused, it is left to PyTorch.
    """
    expect_sharing_is_recorded(exported)
    refused: set[Any] = set()
    while True:
        program = with_plain_products(decompose(exported, refused))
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


def _notes(exported: Any, is_decomposed: bool) -> dict[str, Any]:
    """What the importer must know besides, to tell where the strides of a call matter."""
    module = exported.graph_module
    notes = {"shows_every_fork": module.meta.get(SHOWS_EVERY_FORK, False)}
    if is_decomposed and (has_writes(module) or _sets_data(module)):
        notes["undecomposed"] = json.loads(graph_of(exported))
    return notes


def _sets_data(module: Any) -> bool:
    return torch.ops.aten._has_compatible_shallow_copy_type.default in operators_in(module)


def _unknown_operator(node: Any) -> str | None:
    """The node's own, or one in its nested graphs, which cannot be left to PyTorch in part."""
    if node.op != "call_function":
        return None
    operators = operators_of(node)
    for operand in node.all_input_nodes:
        if operand.op == "get_attr":
            operators += operators_in(node.graph.owning_module.get_submodule(operand.target))
    return next((name_of(op) for op in operators if not is_known(op)), None)
