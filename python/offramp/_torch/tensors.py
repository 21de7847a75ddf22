"""PyTorch's streams and GPU memory."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp import _core


def default_to_own_gpu(options: dict[str, Any], model: Any, examples: Any) -> None:
    """Unless the option `device` is given, it is where the model or its examples already are."""
    for x in _tensors_of(model, examples):
        if isinstance(x, torch.Tensor) and x.is_cuda:
            options.setdefault("device", x.device.index)
            return


def default_to_own_device(options: dict[str, Any], model: Any, examples: Any) -> None:
    """Likewise, but what is on the host is also computed there."""
    default_to_own_gpu(options, model, examples)
    if not options.keys() & {"backends", "device", "target"}:
        options["backends"] = ["onednn"]


def stream_of(handle: int, gpu: int) -> Any:
    return torch.cuda.ExternalStream(handle, gpu) if handle else torch.cuda.default_stream(gpu)


def on_stream(handle: int) -> Any:
    """For a node's function, which is called with the program's GPU current."""
    return torch.cuda.stream(stream_of(handle, torch.cuda.current_device()))


def to_dlpack(tensor: Any, stream: int) -> Any:
    # PyTorch exports only what is on the current GPU.
    with torch.cuda.device(tensor.device):
        return tensor.__dlpack__(stream=stream)


def view_of(tensor: _core.Tensor) -> Any:
    if 0 in tensor.shape:
        device = "cuda" if tensor.on_gpu else "cpu"
        return torch.empty(tensor.shape, dtype=getattr(torch, tensor.dtype), device=device)
    return torch.from_dlpack(tensor.dlpack())


def memory_order(example: Any) -> list[int] | None:
    """Its axes from the outermost in, or None if that is their own order."""

    def hint(size: Any) -> int:
        # A size that depends on data has no hint. Comparing symbolic sizes would add guards.
        if not isinstance(size, torch.SymInt):
            return int(size)
        expression = size.node.expr
        return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 64)))

    order = sorted(range(example.dim()), key=lambda axis: -hint(example.stride(axis)))
    significant = [axis for axis in order if hint(example.shape[axis]) != 1]
    return None if significant == sorted(significant) else order


def _tensors_of(model: Any, examples: Any) -> Iterator[Any]:
    weights = getattr(model, "state_dict", {})
    yield from (weights() if callable(weights) else weights).values()
    yield from pytree.tree_leaves((examples, getattr(model, "example_inputs", None)))
