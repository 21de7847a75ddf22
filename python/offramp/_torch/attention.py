"""Carries attention through AOTAutograd whole.

AOTAutograd would put in its place whichever kernel PyTorch picks. For many masks and types that is
none, and attention is then spelled out in fp32. An operator of ours stands in for it meanwhile.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.nn.functional import scaled_dot_product_attention

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default

_library = torch.library.Library("offramp", "FRAGMENT")
_library.define("attention(" + str(_ATTENTION._schema).partition("(")[2])
# On fake tensors this also finds the strides that PyTorch's result has.
_library.impl("attention", scaled_dot_product_attention, "CompositeExplicitAutograd")
_STAND_IN = torch.ops.offramp.attention.default


def hide_attention(module: Any) -> None:
    """In a graph of Dynamo's."""
    for node in calls_of(module, scaled_dot_product_attention):
        result, *operands = (x.meta.get("example_value") for x in (node, *node.all_input_nodes))
        dropout = node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p", 0)
        is_plain = all(isinstance(x, FakeTensor) for x in (result, *operands))
        if is_plain and not result.requires_grad and dropout == 0:
            node.target = _call_stand_in


def restore_attention(module: Any) -> None:
    """In the graph that AOTAutograd made of that."""
    for node in calls_of(module, _STAND_IN):
        node.target = _ATTENTION


def _call_stand_in(*args: Any, **kwargs: Any) -> Any:
    def autocast(x: Any) -> Any:
        is_lowered = (
            torch.is_tensor(x)
            and torch.is_autocast_enabled(x.device.type)
            and x.is_floating_point()
            and x.dtype != torch.float64
        )
        return x.to(torch.get_autocast_dtype(x.device.type)) if is_lowered else x

    return _STAND_IN(*map(autocast, args), **{name: autocast(x) for name, x in kwargs.items()})


def calls_of(module: Any, *targets: Any) -> Iterator[Any]:
    """Those of nested graphs too. Each graph is compiled again once its calls have been seen."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.target in targets)
            part.recompile()
