"""Traces one step of a Python loop, and makes of it a scan whose length may vary."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, track_tensor_tree
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from offramp._torch.forms import written_inputs
from offramp._torch.objects import Snapshot

Step = Callable[..., tuple[Sequence[Any], Sequence[Any]]]


def scanned(
    bounds: Sequence[Any], step: Step, initial: Sequence[Any], written: Sequence[Any]
) -> tuple[Any, Any]:
    """`step` takes an index in `range(*bounds)` and the tensors that are carried, and gives those
    anew and some rows. The result is what it carried last, and each row of all steps, stacked.
    The steps must not read what is to be `written` with their rows."""
    tracer = get_proxy_mode().tracer
    indices = torch.arange(*bounds)
    torch._check(indices.shape[0] > 0)
    outside = set(tracer.graph.nodes)

    # The step is traced in place, on tensors that only stand for its operands.
    stand_ins = [*(x.new_empty(x.shape) for x in initial), indices.new_empty(())]
    index = stand_ins[-1].item()
    if len(bounds) < 3:
        torch._check(index >= (bounds[0] if len(bounds) == 2 else 0))
        torch._check(index < bounds[-1])
    before = Snapshot({"step": step})
    following, rows = step(index, *stand_ins[:-1])
    if changes := before.changes(Snapshot({"step": step})):
        raise ValueError(f"a step of the loop changes {changes[0]}")
    for old, new in zip(initial, following, strict=True):
        torch._check(old.dtype == new.dtype and old.shape == new.shape, lambda: "a state changes")
    torch._check(not any(free_unbacked_symbols(x.shape) for x in rows), lambda: "rows differ")
    outputs = [x.clone(memory_format=torch.contiguous_format) for x in (*following, *rows)]
    results = [x.new_empty(x.shape) for x in following]
    results += [x.new_empty(indices.shape[0], *x.shape) for x in rows]

    def nodes_of(tensors: Sequence[Any]) -> list[Any]:
        return [get_proxy_slot(x, tracer).proxy.node for x in tensors]

    inside = [node for node in tracer.graph.nodes if node not in outside]
    body, captures = _cut_out(tracer.graph, inside, nodes_of(stand_ins), nodes_of(outputs))
    read = {
        x.meta["val"].untyped_storage()._cdata for x in captures if torch.is_tensor(x.meta["val"])
    }
    if any(x.untyped_storage()._cdata in read for x in written):
        raise ValueError("a step of the loop reads what an earlier one writes")
    name = tracer.get_fresh_qualname("scan_combine_graph_")
    tracer.root.register_module(name, body)
    graph = tracer.create_node("get_attr", name, (), {})
    operands = graph, nodes_of(initial), nodes_of([indices]), tuple(captures)
    scan = tracer.create_node("call_function", torch.ops.higher_order.scan, operands, {}, "scan")
    with torch._C.DisableTorchFunction():
        track_tensor_tree(tuple(results), tracer.proxy(scan), constant=None, tracer=tracer)
    return results[: len(initial)], results[len(initial) :]


def _cut_out(graph: Any, nodes: list[Any], inputs: list[Any], outputs: list[Any]) -> Any:
    """A module of those nodes, and the others that it takes after `inputs`."""
    moved: dict[Any, None] = {}
    for node in nodes:
        # A size or a weight is traced once, where it is first needed, and may be needed again.
        is_shared = node.op == "get_attr" or isinstance(
            node.meta.get("val"), torch.types.py_sym_types
        )
        if not is_shared or any(x in moved for x in node.all_input_nodes):
            moved[node] = None
    steps = [node for node in moved if node not in inputs]
    captures = list({x: None for node in steps for x in node.all_input_nodes if x not in moved})

    body = torch.fx.Graph()
    copies = {}
    for node in (*inputs, *captures):
        copies[node] = body.placeholder(node.name)
        copies[node].meta["val"] = node.meta["val"]
    for node in steps:
        copies[node] = body.node_copy(node, copies.__getitem__)
    body.output([copies[node] for node in outputs])
    body.eliminate_dead_code()
    module = torch.fx.GraphModule({}, body)
    if written_inputs(module):
        raise ValueError("a step of the loop writes in place to a tensor that it did not make")
    for node in reversed(moved):
        graph.erase_node(node)
    return module, captures
