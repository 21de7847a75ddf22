"""Moves weights to where kernels read them best, and leaves their tensors as views of that.

Each view has a storage of its own, which is a slice of the block's. So PyTorch and safetensors
save and copy it as they did before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Arrangement:
    """How one contiguous tensor is made of some weights."""

    is_transposed: bool = False
    padding: int = 0  # Rows of zeros, after those of all the parts.

    def of(self, parts: Sequence[Any]) -> Any:
        """It is their own memory, or else a copy, while something keeps them from moving."""
        laid = [x.t() for x in parts] if self.is_transposed else parts
        if len(laid) == 1 and not self.padding and laid[0].is_contiguous():
            return laid[0]
        shape = (sum(map(len, laid)) + self.padding, *laid[0].shape[1:])
        if (block := _block_holding(laid, shape)) is not None:
            return block
        with torch.inference_mode(parts[0].is_inference()), torch.no_grad():
            block = laid[0].new_zeros(shape)
            pieces = block.split([*map(len, laid), self.padding])[:-1]
            for piece, values in zip(pieces, laid, strict=True):
                piece.copy_(values)
            del laid, values
            if all(map(can_move, parts)):
                if block.is_cuda:  # Any stream may read it next, or be given the old memory.
                    torch.cuda.synchronize(block.device)
                for part, piece in zip(parts, pieces, strict=True):
                    own = _with_own_storage(piece)
                    part.data = own.t() if self.is_transposed else own
        return block


def joined(parts: Sequence[Any]) -> Any:
    return Arrangement().of(parts)


def can_move(weight: Any) -> bool:
    """Not if another tensor, an array or another process would be left with the old memory."""
    if type(weight) not in (torch.Tensor, torch.nn.Parameter) or weight.is_meta:
        return False
    storage = weight.untyped_storage()
    is_shared = not weight.is_cuda and storage.is_shared()
    # Its users are the tensor, and Python's object for the storage.
    return not is_shared and torch._C._storage_Use_Count(storage._cdata) <= 2


def put_channels_last(module: Any) -> None:
    """Its convolutions then give their results in that order too, in PyTorch as well."""
    for part in module.modules():
        if isinstance(part, torch.nn.Conv2d) and can_move(weight := part.weight):
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)


def _with_own_storage(piece: Any) -> Any:
    block, start = piece.untyped_storage(), piece.storage_offset() * piece.itemsize
    storage = block[start : start + piece.nbytes]
    storage.offramp_block = block
    return piece.new_empty(0).set_(storage, 0, piece.shape)


def _block_holding(parts: Sequence[Any], shape: tuple[int, ...]) -> Any:
    block = getattr(parts[0].untyped_storage(), "offramp_block", None)
    if block is None or block.nbytes() != shape[0] * (parts[0].nbytes // len(parts[0])):
        return None
    address = block.data_ptr()
    for part in parts:
        if part.data_ptr() != address or not part.is_contiguous():
            return None
        address += part.nbytes
    return parts[0].new_empty(0).set_(block, 0, shape)
