"""PyTorch's streams and GPU memory."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from offramp import _core


def current_stream(inputs: Collection[Any]) -> int | None:
    """The stream on which a call may be queued, or None if it must finish before it returns."""
    # Pinned memory is read when the copy runs, by when its owner may have written it again.
    if any(isinstance(x, torch.Tensor) and x.is_cpu and x.is_pinned() for x in inputs):
        return None
    return int(torch.cuda.current_stream(0).cuda_stream)


def on_stream(handle: int) -> Any:
    return torch.cuda.stream(_stream(handle))


def dense(tensor: Any, stream: Callable[[], int]) -> Any:
    """The tensor's own memory if that is row-major, and else a copy that `stream` may read."""
    result = tensor.detach().resolve_neg().contiguous()
    if result.is_cuda and result.data_ptr() != tensor.data_ptr():
        handle = stream()
        # The copy is released when the call returns, which may be before it is read.
        if handle != torch.cuda.current_stream(result.device).cuda_stream:
            result.record_stream(_stream(handle))
    return result


def view_of(tensor: _core.Tensor) -> Any:
    if 0 in tensor.shape:
        return _empty(tensor.dtype, tensor.shape, "cuda:0" if tensor.on_gpu else "cpu")
    return torch.from_dlpack(tensor.dlpack())


class Outputs:
    """The results of one call on the current stream, in memory from PyTorch's allocator, which
    unlike CUDA's own does not wait for the GPU."""

    def __init__(self) -> None:
        self._by_address: dict[int, Any] = {}

    def allocate(self, dtype: str, shape: Sequence[int]) -> int:
        tensor = _empty(dtype, shape, "cuda:0")
        self._by_address[tensor.data_ptr()] = tensor
        return int(tensor.data_ptr())

    def find(self, tensor: _core.Tensor) -> Any:
        return view_of(tensor) if 0 in tensor.shape else self._by_address[tensor.address]


def _empty(dtype: str, shape: Sequence[int], device: str) -> Any:
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def _stream(handle: int) -> Any:
    return torch.cuda.ExternalStream(handle, 0) if handle else torch.cuda.default_stream(0)
