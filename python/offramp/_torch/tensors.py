"""PyTorch's streams and GPU memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp import _core


def default_to_own_gpu(options: dict[str, Any], model: Any, examples: Any) -> None:
    """Unless the option `device` is given, it is where the model or its examples already are."""
    for gpu in _gpus_of(_tensors_of(model, examples)):
        options.setdefault("device", gpu.index)
        return


def current_stream(inputs: Collection[Any]) -> int:
    return int(torch.cuda.current_stream(next(_gpus_of(inputs))).cuda_stream)


def on_stream(handle: int) -> Any:
    """For a node's function, which is called with the program's GPU current."""
    return torch.cuda.stream(_stream(handle, torch.cuda.current_device()))


def to_dlpack(tensor: Any, stream: int) -> Any:
    # PyTorch exports only what is on the current GPU.
    with torch.cuda.device(tensor.device):
        return tensor.__dlpack__(stream=stream)


def dense(tensor: Any, stream: Callable[[], int]) -> Any:
    """The tensor's own memory if that is row-major, and else a copy, for `stream` to read."""
    result = tensor.detach().resolve_neg().contiguous()
    if result.is_cuda:
        # It may be released when the call returns, and be given out again on the stream that it
        # was made on, before this one has read it.
        result.record_stream(_stream(stream(), result.device))
    return result


def view_of(tensor: _core.Tensor) -> Any:
    if 0 in tensor.shape:
        return _empty(tensor.dtype, tensor.shape, "cuda" if tensor.on_gpu else "cpu")
    return torch.from_dlpack(tensor.dlpack())


class Outputs:
    """The results of one call on the current stream, in memory from PyTorch's allocator, which
    unlike CUDA's own does not wait for the GPU."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        self._device = next(_gpus_of(inputs))
        self._by_address: dict[int, Any] = {}

    def allocate(self, dtype: str, shape: Sequence[int]) -> int:
        tensor = _empty(dtype, shape, self._device)
        self._by_address[tensor.data_ptr()] = tensor
        return int(tensor.data_ptr())

    def find(self, tensor: _core.Tensor) -> Any:
        if 0 in tensor.shape:
            return _empty(tensor.dtype, tensor.shape, self._device)
        return self._by_address[tensor.address]


def _tensors_of(model: Any, examples: Any) -> Iterator[Any]:
    weights = getattr(model, "state_dict", {})
    yield from (weights() if callable(weights) else weights).values()
    yield from pytree.tree_leaves((examples, getattr(model, "example_inputs", None)))


def _gpus_of(values: Iterable[Any]) -> Iterator[Any]:
    return (x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda)


def _empty(dtype: str, shape: Sequence[int], device: Any) -> Any:
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def _stream(handle: int, gpu: Any) -> Any:
    return torch.cuda.ExternalStream(handle, gpu) if handle else torch.cuda.default_stream(gpu)
