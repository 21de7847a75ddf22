"""Tensor-parallel models. Each process compiles its shards, and PyTorch runs the collectives."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from offramp import _core

_LIBRARIES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")


def is_collective(operator: Any) -> bool:
    return isinstance(operator, torch._ops.OpOverload) and operator.namespace in _LIBRARIES


def drop_waits(graph: Any) -> None:
    """A collective's own call waits for it. The signature may name the node, so that stays."""
    for node in graph.nodes:
        if is_collective(node.target) and node.target._opname == "wait_tensor":
            node.target = torch.ops.aten.alias.default


def waited(result: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.ops._c10d_functional.wait_tensor, result)


@contextlib.contextmanager
def on_shards(model: Any) -> Iterator[Any]:
    """A module that computes the same from plain tensors, as long as this lasts. PyTorch cannot
    export a DTensor."""
    slots = [
        (part._parameters if isinstance(x, torch.nn.Parameter) else part._buffers, name, x)
        for part in (model.modules() if isinstance(model, torch.nn.Module) else ())
        for name, x in (*part._parameters.items(), *part._buffers.items())
        if _is_sharded(x)
    ]
    if not slots:
        yield model
        return
    module = _around(model)
    try:
        for owner, name, x in slots:
            owner[name] = torch.nn.Parameter(x._local_tensor.detach(), requires_grad=False)
        yield module
    finally:
        for owner, name, x in slots:
            owner[name] = x


def _is_sharded(x: Any) -> bool:
    library = sys.modules.get("torch.distributed.tensor")
    return library is not None and isinstance(x, library.DTensor)


def _weights_of(model: Any) -> dict[str, Any]:
    parameters = model.named_parameters(remove_duplicate=False)
    return dict(parameters) | dict(model.named_buffers(remove_duplicate=False))


def _around(model: Any) -> Any:
    sharded = {name: x for name, x in _weights_of(model).items() if _is_sharded(x)}

    def forward(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = pytree.tree_flatten((_weights_of(model), args, kwargs))
        is_traced = [isinstance(x, torch.Tensor | torch.SymInt) for x in leaves]
        operands = [x for x, traced in zip(leaves, is_traced, strict=True) if traced]

        def call(given: list[Any]) -> Any:
            rest = iter(given)
            filled = [
                next(rest) if traced else x for x, traced in zip(leaves, is_traced, strict=True)
            ]
            weights, args, kwargs = pytree.tree_unflatten(filled, spec)
            weights |= {name: _sharded_like(weights[name], x) for name, x in sharded.items()}
            result = torch.func.functional_call(model, weights, args, kwargs, tie_weights=False)
            if any(map(_is_sharded, pytree.tree_leaves(result))):
                raise _core.Error(
                    "the model returns a DTensor\n  hint: return its to_local() or full_tensor()"
                )
            return result

        # This tracer works below DTensor, and shares the export's sizes and guards.
        with proxy_tensor.disable_proxy_modes_tracing(), _no_function_modes():
            graph = proxy_tensor.make_fx(call)(operands)
        return graph(operands)

    module = torch.nn.Module()
    module.model = model
    forward.__signature__ = inspect.signature(model.forward)  # type: ignore[attr-defined]
    module.forward = forward
    return module


def _sharded_like(local: Any, like: Any) -> Any:
    layout = {"shape": like.shape, "stride": like.stride()}
    return type(like).from_local(local, like.device_mesh, like.placements, **layout)


@contextlib.contextmanager
def _no_function_modes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield
