"""The weights and inputs of an exported program that share memory."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp import _core
from offramp._memory import Extent, Weights, overlapping
from offramp._torch.forms import written_inputs


def weights_of(program: Any) -> Weights:
    return Weights(_used_weights(program), written_weights(program))


def merged_inputs(program: Any) -> list[tuple[int, int]]:
    """Where one tensor is the example of several inputs, the graph reads only the last of them."""
    leaves = pytree.tree_leaves(program.example_inputs)
    last = {id(x): index for index, x in enumerate(leaves) if torch.is_tensor(x)}
    return [
        (index, last[id(x)]) for index, x in enumerate(leaves) if last.get(id(x), index) != index
    ]


def written_weights(program: Any) -> dict[str, Any]:
    signature = program.graph_signature
    placeholders = {node.name for node in written_inputs(program.graph_module)}
    names = {spec.target for spec in signature.input_specs if spec.arg.name in placeholders}
    names.update(signature.buffers_to_mutate.values())
    return {name: x for name, x in _used_weights(program).items() if name in names}


def file_of(weight: Any) -> Any:
    """The weights with one of these share a file of an archive. None for one that needs pickle."""
    is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout == torch.strided
    return (weight.untyped_storage().data_ptr(), weight.dtype) if is_plain else None


def expect_sharing_is_recorded(program: Any) -> None:
    """An archive has one file for a storage, but only as one element type."""
    weights = _used_weights(program)
    for name, tensor in written_weights(program).items():
        apart = {other: x for other, x in weights.items() if file_of(x) != file_of(tensor)}
        if pair := _overlapping(apart | {name: tensor}, {name}):
            raise _core.Error(
                f'the model writes "{pair[0]}", whose memory "{pair[1]}" has as another type or '
                "storage\n  hint: take that view in forward"
            )


def expect_no_shared_writes(program: Any, operators: list[str]) -> None:
    """To decompose, PyTorch takes the writes out of a graph, as if no two weights overlapped."""
    if pair := _overlapping(_used_weights(program), set(written_weights(program))):
        raise _core.Error(
            f'the model writes "{pair[0]}", which shares memory with "{pair[1]}", and PyTorch '
            f"cannot keep that while it decomposes {', '.join(operators)}\n"
            "  hint: keep one buffer, and take the views of it in forward"
        )


def _overlapping(tensors: dict[str, Any], written: set[str]) -> tuple[str, str] | None:
    extents = {name: x for name, tensor in tensors.items() if (x := Extent.of(tensor))}
    return overlapping(extents, written) if written else None


def _used_weights(program: Any) -> dict[str, Any]:
    weights = program.state_dict | program.constants
    nodes = program.graph.find_nodes(op="placeholder")
    return {
        spec.target: tensor
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if node.users and file_of(tensor := weights.get(spec.target)) and not tensor.is_meta
    }
