"""Other spellings of the functions that would fix any size that they are given."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils import _pytree as pytree


def for_free_sizes(function: Any, args: Any, kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """None unless it is one of those, and a size varies in this call."""
    if function not in _SPELLINGS or "out" in kwargs:
        return None
    leaves = pytree.tree_leaves((args, kwargs))
    numbers = (number for x in leaves for number in getattr(x, "shape", [x]))
    varies = any(isinstance(x, torch.SymInt | torch.SymFloat) for x in numbers)
    return _SPELLINGS[function] if varies else None


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    convert = torch.as_tensor if torch.is_tensor(data) else torch.tensor
    return convert(data, dtype=dtype, device=device)


def _new_tensor(like: Any, data: Any, **options: Any) -> Any:
    return torch.tensor(data, **({"dtype": like.dtype, "device": like.device} | options))


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    """From both ends to the middle, as PyTorch goes."""
    dtype = dtype or torch.get_default_dtype()
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.float64
    places = torch.arange(steps, dtype=wide, **options)
    rest = places.flip(0)
    step = places.new_ones(()) * (end - start) / (places + rest).clamp(min=1)
    is_early = (places < rest) | (places == 0)
    return torch.where(is_early, start + step * places, end - step * rest).to(dtype)


def _max_pool1d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    given = zip((1, 1, 0, 1), (kernel_size, stride or kernel_size, padding, dilation), strict=True)
    window = [(neutral, *pytree.tree_leaves(x)) for neutral, x in given]
    pooled = functional.max_pool2d(input.unsqueeze(-2), *window, ceil_mode, return_indices)
    return pytree.tree_map(lambda x: x.squeeze(-2), pooled)


def _take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    axis = dim % input.dim()
    shape = torch.broadcast_shapes(*(x.narrow(axis, 0, 1).shape for x in (input, indices)))
    input, indices = (x.expand(*shape[:axis], -1, *shape[axis + 1 :]) for x in (input, indices))
    return input.gather(axis, torch.where(indices < 0, indices + input.shape[axis], indices))


_SPELLINGS: dict[Any, Callable[..., Any]] = {
    functional.max_pool1d: _max_pool1d,
    torch.as_tensor: _as_tensor,
    torch.linspace: _linspace,
    torch.max_pool1d: _max_pool1d,
    torch.take_along_dim: _take_along_dim,
    torch.Tensor.new_tensor: _new_tensor,
    torch.Tensor.take_along_dim: _take_along_dim,
}
