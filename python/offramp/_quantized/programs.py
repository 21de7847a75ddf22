"""torchao's weights, in exported programs and in the graphs of `torch.compile`."""

import copy
import functools
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import SubclassGetAttrAOTInput

from offramp._quantized.layers import paired

aten = torch.ops.aten

_library = torch.library.Library("offramp", "FRAGMENT")
_library.define("int4_linear(Tensor self, Tensor codes, int group_size, Tensor table) -> Tensor")
_INT4_PRODUCTS = (aten._weight_int4pack_mm.default, aten._weight_int4pack_mm_for_cpu.default)


def with_plain_products(program: Any) -> Any:
    """Restates the products whose form depends on the device that the model was on."""
    if not any(map(_is_for_a_device, program.graph.nodes)):
        return program
    result = copy.copy(program)
    result._graph_module = copy.deepcopy(program.graph_module)
    for node, original in zip(result.graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name  # A copy renames one that is called "input".
    result._state_dict, result._constants = dict(program.state_dict), dict(program.constants)
    places_of = functools.cache(_places_of)
    for node in filter(_is_for_a_device, result.graph.nodes):
        if node.target not in _INT4_PRODUCTS:
            node.target, node.args = aten._int_mm.default, node.args[2:]
    for node, spec in zip(result.graph.nodes, program.graph_signature.input_specs, strict=False):
        weights = result.state_dict if spec.target in result.state_dict else result.constants
        is_operand = [x.target in _INT4_PRODUCTS and x.args[1] is node for x in node.users]
        if spec.target not in weights or not is_operand or not all(is_operand):
            continue
        codes = weights[spec.target] = _in_rows(weights[spec.target], places_of)
        with node.meta["val"].fake_mode:
            node.meta["val"] = node.meta["val"].new_empty(codes.shape, dtype=codes.dtype)
        for product in node.users:
            product.target = torch.ops.offramp.int4_linear.default
    return result


def holders_of_codes(module: Any) -> set[int]:
    """Among the arguments of a graph from AOTAutograd, the parts of quantized tensor subclasses."""
    nodes = module.graph.find_nodes(op="placeholder")
    wholes = {
        index: origin.base
        for index, node in enumerate(nodes)
        if isinstance(origin := node.meta.get("desc"), SubclassGetAttrAOTInput)
    }
    examples = {index: nodes[index].meta["val"] for index in wholes}
    quantized = [
        wholes[i] for i, x in examples.items() if x.itemsize == 1 or x.dtype == torch.int32
    ]
    return {index for index, whole in wholes.items() if whole in quantized}


def _is_for_a_device(node: Any) -> bool:
    if node.target is torch.ops.higher_order.out_dtype:
        are_bytes = all(x.meta["val"].dtype == torch.int8 for x in node.all_input_nodes)
        return are_bytes and node.args[:2] == (aten.mm.default, torch.int32)
    return node.op == "call_function" and node.target in _INT4_PRODUCTS


def _in_rows(packed: Any, places_of: Any) -> Any:
    """[columns, depth / 2], from the order that suits PyTorch's kernel on this device."""
    codes = _nibbles(packed.detach())
    columns = len(packed) * (8 if packed.dim() == 4 else 1)
    rows = torch.empty_like(codes)
    rows[places_of(packed.shape, columns, len(codes), packed.device)] = codes
    return paired(rows.view(columns, -1))


def _nibbles(packed: Any) -> Any:
    stream = packed.contiguous().view(torch.uint8).flatten()
    return torch.stack([stream & 15, stream >> 4], -1).flatten()


def _places_of(shape: Any, columns: int, count: int, device: Any) -> Any:
    """Where in the matrix each packed code belongs. That differs among GPUs and among CPUs, so
    PyTorch packs the places themselves, a digit at a time."""
    numbers = torch.arange(count, dtype=torch.int32, device=device).view(columns, -1)
    places = torch.zeros(count, dtype=torch.int32, device=device)
    for shift in range(0, (count - 1).bit_length(), 4):
        digits = numbers >> shift & 15
        if len(shape) == 4:
            pairs = (digits[:, ::2] << 4 | digits[:, 1::2]).byte()
            packed = aten._convert_weight_to_int4pack(pairs, 2 * shape[3])
        else:
            packed = aten._convert_weight_to_int4pack_for_cpu(digits, 1)
        places |= _nibbles(packed).int() << shift
    return places
