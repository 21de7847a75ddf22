"""Leaves to PyTorch the nodes that cannot be imported.

Such a node becomes a call of one operator, which the importer turns into an opaque node. Its
operands are the node's tensors and sizes, and all else about the node stays here.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp import _core
from offramp._arrays import as_complex, as_reals
from offramp._torch import distributed, tensors

_library = torch.library.Library("offramp", "FRAGMENT")
_library.define("in_pytorch(Tensor[] tensors, SymInt[] sizes, str name, int call) -> Tensor[]")

_PROVENANCE = ("nn_module_stack", "stack_trace", "torch_fn")


@dataclass(frozen=True)
class _TensorSlot:
    device: Any
    is_complex: bool


class _SizeSlot:
    pass


@dataclass(frozen=True)
class _Call:
    """A node, with slots for the arguments that a run supplies."""

    name: str
    reason: str
    target: Callable[..., Any]
    leaves: list[Any]
    spec: Any
    suits_gpu: bool

    def run(self, inputs: Iterator[Any], sizes: Iterator[int]) -> list[Any]:
        def fill(leaf: Any) -> Any:
            if isinstance(leaf, _TensorSlot):
                x = next(inputs).to(leaf.device)
                return as_complex(x) if leaf.is_complex else x
            return next(sizes) if isinstance(leaf, _SizeSlot) else leaf

        args, kwargs = pytree.tree_unflatten(map(fill, self.leaves), self.spec)
        if not distributed.is_collective(self.target):
            return _tensors_in(self.target(*args, **kwargs))
        # It may work in place, and the program's buffers are not PyTorch's to keep.
        args = pytree.tree_map_only(torch.Tensor, torch.clone, args)
        return [*_tensors_in(distributed.waited(self.target(*args, **kwargs))), torch.tensor(True)]


class Fallback:
    """Changes one functional graph in place, and runs what it took out."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._calls: list[_Call] = []
        self._turn: list[
            Any
        ] = []  # What the latest collective gives the next, to keep their order.

    def take(self, node: Any, name: str, reason: str) -> bool:
        """Returns False, and changes nothing, if more than real tensors and sizes would cross."""
        leaves, spec = pytree.tree_flatten((node.args, node.kwargs))
        operands = [x for x in leaves if isinstance(x, torch.fx.Node) and x.op != "get_attr"]
        if not _can_cross(node, operands):
            return False
        inputs = [x for x in operands if isinstance(x.meta["val"], torch.Tensor)]
        sizes = [x for x in operands if x not in inputs]
        results = _tensors_in(node.meta["val"])
        is_collective = distributed.is_collective(node.target)
        if is_collective:
            inputs += self._turn
            results.append(results[0].new_empty((), dtype=torch.bool))

        with node.graph.inserting_before(node):
            call = node.graph.create_node(
                "call_function",
                torch.ops.offramp.in_pytorch.default,
                (inputs, sizes, name, len(self._calls)),
                name=node.name,
            )
        call.meta = {key: node.meta[key] for key in _PROVENANCE if key in node.meta}
        call.meta["val"] = results
        # A stage on the GPU has all its memory in place before it runs.
        suits_gpu = all(x.is_cuda for x in results) and not node.meta.get("unbacked_bindings")
        slots = [self._slot(leaf) for leaf in leaves]
        self._calls.append(_Call(name, reason, node.target, slots, spec, suits_gpu))
        if is_collective:
            self._turn = [_asserted_last_result(call)]
        _redirect(node, node.meta["val"], call, 0)
        return True

    def functions(self) -> dict[str, _core.Function]:
        """By operator."""
        runner = _Runner(self._calls)
        reasons = {call.name: call.reason for call in reversed(self._calls)}
        on_host = {call.name for call in self._calls if not call.suits_gpu}
        return {
            name: _core.Function(reason, name not in on_host, runner)
            for name, reason in reasons.items()
        }

    def _slot(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.fx.Node):
            return leaf
        if leaf.op == "get_attr":
            return operator.attrgetter(leaf.target)(self._module)
        value = leaf.meta["val"]
        if isinstance(value, torch.Tensor):
            return _TensorSlot(value.device, value.is_complex())
        return _SizeSlot()


@dataclass(frozen=True)
class _Runner:
    """Apart from `Fallback`, so that a program does not keep the whole exported graph alive."""

    calls: list[_Call]

    def __call__(
        self,
        inputs: list[_core.Tensor],
        attributes: dict[str, Any],
        stream: int | None,
        output: Callable[[int, list[int]], _core.Tensor],
    ) -> None:
        queue = contextlib.nullcontext() if stream is None else tensors.on_stream(stream)
        with queue, torch.no_grad(), torch._C._DisableAutocast():
            call = self.calls[attributes["call"]]
            results = call.run(map(tensors.view_of, inputs), iter(attributes["sizes"]))
            for index, result in enumerate(map(as_reals, results)):
                target = tensors.view_of(output(index, list(result.shape)))
                if result.dtype != target.dtype:
                    raise _core.Error(f"it gave {result.dtype}, but declares {target.dtype}")
                target.copy_(result)


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target._schema.name)
    return f"{target.namespace}::{target.name()}"


def _tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _can_cross(node: Any, operands: list[Any]) -> bool:
    if not isinstance(node.target, torch._ops.OperatorBase):
        return False
    # Operands arrive dense, whatever strides they had in the export.
    if "strided" in name_of(node.target) or any(key.endswith("_stride") for key in node.kwargs):
        return False

    def is_plain(value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and not value.is_quantized
        )

    values = [operand.meta.get("val") for operand in operands]
    results = [leaf for leaf in pytree.tree_leaves(node.meta.get("val")) if leaf is not None]
    return (
        bool(results)
        and all(map(is_plain, results))
        and all(is_plain(value) or isinstance(value, int | torch.SymInt) for value in values)
    )


def _asserted_last_result(call: Any) -> Any:
    """The assertion keeps a collective whose results only other processes need."""
    with call.graph.inserting_before(call.next):
        last = call.graph.call_function(operator.getitem, (call, len(call.meta["val"]) - 1))
        check = call.graph.call_function(torch.ops.aten._assert_async.msg, (last, "a collective"))
    last.meta = call.meta | {"val": call.meta["val"][-1]}
    check.meta = call.meta | {"val": None}
    return last


def _redirect(node: Any, value: Any, call: Any, first: int) -> None:
    """Makes `node` read the results of `call` from `first` on. The graph's signature names nodes,
    so each that stands for a tensor stays."""
    if isinstance(value, torch.Tensor):
        node.target, node.args, node.kwargs = operator.getitem, (call, first), {}
        return
    for user in list(node.users):
        position = user.args[1]
        _redirect(user, value[position], call, first + len(_tensors_in(value[:position])))
    node.graph.erase_node(node)
