"""Gets an exported program through the importer, whatever operators it holds."""

import copy
import json
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from offramp import _core
from offramp._quantized.programs import with_plain_products
from offramp._torch.archive import Archive, archive_of, graph_of
from offramp._torch.decompose import decompose, is_known, operators_in, operators_of
from offramp._torch.distributed import drop_waits, is_collective
from offramp._torch.fallback import Fallback, name_of
from offramp._torch.forms import has_writes
from offramp._torch.identities import IDENTITIES
from offramp._torch.storages import expect_sharing_is_recorded
from offramp._torch.tracing import SHOWS_EVERY_FORK

Result = TypeVar("Result")

_LACK = "has no importer, decomposition or lowering"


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
        if program is not exported:
            drop_waits(program.graph)
        for node in list(program.graph.nodes):
            if unknown := _unknown_operator(node):
                lack = "is a collective" if is_collective(node.target) else _LACK
                fallback.take(node, unknown, f"{unknown} {lack}")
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
    notes["identities"] = module.meta.get(IDENTITIES, [])
    if is_decomposed and (has_writes(module) or _sets_data(module)):
        notes["undecomposed"] = json.loads(graph_of(_storable(exported)))
    return notes


def _storable(program: Any) -> Any:
    """An archive cannot hold `vmap` or `flex_attention`. These stand-ins share memory alike."""
    if all(
        is_known(x) or isinstance(x, torch._ops.OpOverload)
        for x in operators_in(program.graph_module)
    ):
        return program
    result = copy.copy(program)
    module = result._graph_module = torch.fx.GraphModule(
        program.graph_module, copy.deepcopy(program.graph)
    )
    for node in list(module.graph.nodes):
        if is_known(node.target) or isinstance(node.target, torch._ops.OpOverload):
            continue
        tensors = [x for x in node.all_input_nodes if torch.is_tensor(x.meta.get("val"))]
        if not tensors:
            node.replace_all_uses_with(None)
            module.graph.erase_node(node)
        elif torch.is_tensor(node.meta["val"]):
            node.target, node.args = torch.ops.aten.alias.default, (tensors[0],)
        else:
            node.target, node.args = torch.ops.offramp.in_pytorch.default, (tensors, [], "", 0)
            node.meta["val"] = list(node.meta["val"])
    return result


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
