"""Finds where the model of someone else's export asked whether a size is 1.

PyTorch answers no, and records no guard. It erases the comparison's node, but its graph's table of
names still holds that. A file does not.
"""

import copy
import re
from typing import Any

import sympy
import torch

from offramp._torch.small_sizes import axes_of

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def with_guards_against_one(program: Any) -> Any:
    """A copy that refuses 1 for each such size whose `Dim` includes it, or else `program`."""
    axes, ranges = axes_of(program), program.range_constraints
    harmless = {x.meta.get("stack_trace") for x in program.graph.nodes if _attends_alike(x)}
    guards: dict[Any, str] = {}
    for node in program.graph._graph_namespace._obj_to_name:
        symbol = _compared_with_one(node)
        if symbol not in axes or ranges[symbol].lower >= 2:
            continue
        trace = node.meta.get("stack_trace") or ""
        if not trace or trace not in harmless:
            lines = re.findall(r'File "(?:.*/)?(.*)", line (\d+)', trace)[-1:]
            place = "".join(f" at {file}:{line}" for file, line in lines)
            why = f"the model asks{place}, so compile the module itself"
            guards.setdefault(symbol, f"{axes[symbol].compared('!=', 1)}  # {why}")
    if not guards:
        return program
    result = copy.copy(program)
    result._guards_code = [*program._guards_code, *guards.values()]
    return result


def _compared_with_one(node: Any) -> Any:
    """The symbol, if the model's own Python would get another answer where that is 1."""
    truth = getattr(node, "meta", {}).get("val")
    if not isinstance(truth, torch.SymBool) or len(truth.node.expr.free_symbols) != 1:
        return None
    # The latest of PyTorch's functions to be called. These ask only how to lay out their results.
    caller = node.meta.get("torch_fn", ("", ""))[1]
    if caller.endswith(("contiguous", "multi_head_attention_forward")):
        return None
    (symbol,) = truth.node.expr.free_symbols
    at_one = truth.node.expr.xreplace({symbol: sympy.S.One})
    return symbol if truth.node.hint is not None and bool(at_one) != truth.node.hint else None


def _attends_alike(node: Any) -> bool:
    """Libraries make attention causal only for more queries than one. That changes nothing if it
    is not causal anyway, or has as many keys."""
    if node.target is not _ATTENTION:
        return False
    queries, keys = (str(x.meta["val"].shape[-2]) for x in node.args[:2])
    return queries == keys or not (node.args[5:] or [node.kwargs.get("is_causal")])[0]
