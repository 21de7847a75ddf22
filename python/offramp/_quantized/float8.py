"""transformers' fine-grained fp8: a scale for each tile of the weights, or one for all."""

from collections.abc import Sequence
from typing import Any

import torch

from offramp import _core
from offramp._quantized.layers import PackedWeights


def read_float8(codes: Any, scales: Any, tile: Sequence[int] | None) -> PackedWeights:
    if codes.dtype != torch.float8_e4m3fn:
        raise _core.Error(f"its weights are {codes.dtype}, and not float8_e4m3fn")
    if tile is None:
        # Experts that are joined from a gate and what it gates have a scale for each.
        parts = scales.shape[1] if scales.dim() == 3 else 1
        tile = (codes.shape[-2] // parts, codes.shape[-1])
    return PackedWeights.of_tiles(codes, as_floats(scales), None, tile)


def as_floats(scales: Any) -> Any:
    """Powers of two may be stored as their exponents' bytes."""
    return (scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales).float()
