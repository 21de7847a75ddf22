"""GPTQ and AWQ, which keep their codes in words of 32 bits."""

from collections.abc import Mapping
from typing import Any

import torch

from offramp import _core
from offramp._quantized.layers import PackedLinear, PackedWeights, paired

NAMES = ("qweight", "qzeros", "scales")
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # Of eight neighbouring columns, in their word.


def split_words(words: Any, bits: int) -> Any:
    """A byte for each code along the last axis, from the lowest bits up. They may span words."""
    if words.dtype != torch.int32 or words.dim() != 2 or not 2 <= bits <= 8:
        raise _core.Error(f"{tuple(words.shape)} of {words.dtype} cannot hold codes of {bits} bits")
    stream = words.contiguous().flatten().view(torch.uint8).view(len(words), -1)
    if 8 % bits == 0:
        planes = [stream >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
        return torch.stack(planes, -1).flatten(-2)
    starts = torch.arange(0, 8 * stream.shape[1] - bits + 1, bits, device=words.device)
    windows = stream.int() | stream.roll(-1, 1).int() << 8
    return (windows[:, starts // 8] >> (starts % 8).int() & (1 << bits) - 1).byte()


def unsigned_weights(
    codes: Any, bits: int, scales: Any, zero_points: Any, tile: tuple[int, int]
) -> PackedWeights:
    if bits > 4 or codes.shape[-1] % 2:
        return PackedWeights.of_tiles(codes, scales, zero_points, tile)
    return PackedWeights.of_tiles(paired(codes), scales, zero_points, tile, "uint4")


def read_gptq(tensors: Mapping[str, Any], group_size: int, version: int) -> PackedLinear:
    """Version 1 stores each zero point less one."""
    scales = tensors["scales"].t()
    bits = _bits_of(tensors)
    codes = split_words(tensors["qweight"].t(), bits)
    zero_points = split_words(tensors["qzeros"], bits)[:, : len(scales)].t()
    if version == 1:
        zero_points = zero_points + 1 & (1 << bits) - 1
    return grouped(codes, bits, scales, zero_points, group_size, tensors.get("g_idx"))


def read_awq(tensors: Mapping[str, Any], group_size: int) -> PackedLinear:
    if _bits_of(tensors) != 4:
        raise _core.Error(f"it has codes of {_bits_of(tensors)} bits, and AWQ's have 4")
    codes, zero_points = (
        split_words(tensors[name], 4).unflatten(1, (-1, 8))[..., _AWQ_PLACES].flatten(1).t()
        for name in ("qweight", "qzeros")
    )
    return grouped(codes, 4, tensors["scales"].t(), zero_points, group_size, None)


def grouped(
    codes: Any, bits: int, scales: Any, zero_points: Any, group_size: int, owners: Any
) -> PackedLinear:
    """`owners` has each channel's group, if the channels were quantized in another order."""
    depth, groups = codes.shape[1], scales.shape[1]
    if group_size <= 0 or -(-depth // group_size) != groups:
        group_size = -(-depth // groups)
    order = None
    if owners is not None:
        owners = owners.long()
        if owners.shape != (depth,) or owners.min() < 0 or owners.max() >= groups:
            raise _core.Error(f"its g_idx must name one of {groups} groups for {depth} channels")
        even = torch.arange(depth, device=owners.device) // group_size
        if not torch.equal(owners.sort().values, even):
            scales, zero_points, group_size = scales[:, owners], zero_points[:, owners], 1
        elif not torch.equal(owners, even):
            order = owners.argsort(stable=True)
            codes = codes[:, order]
    return PackedLinear(unsigned_weights(codes, bits, scales, zero_points, (1, group_size)), order)


def _bits_of(tensors: Mapping[str, Any]) -> int:
    return int(32 * tensors["qzeros"].shape[-1] // tensors["scales"].shape[-1])
