"""Modules that hold weights as codes, and decode them in plain arithmetic."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils import parametrize

from offramp import _core

_FLOAT4_SIZES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_VALUES = {
    "uint4": range(16),
    "float4_e2m1fn": [sign * size for sign in (1, -1) for size in _FLOAT4_SIZES],
}


def _decode(codes: Any, kind: str) -> Any:
    """What the two codes in each byte stand for, the low one first."""
    values = torch.tensor(_VALUES[kind], dtype=torch.float32, device=codes.device)
    return values[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).int()]


_library = torch.library.Library("offramp", "FRAGMENT")
_library.define("decode(Tensor codes, str kind) -> Tensor")
_library.impl("decode", _decode, "CompositeExplicitAutograd")
torch.library.register_fake(
    "offramp::decode",
    lambda codes, kind: codes.new_empty(
        (*codes.shape[:-1], 2 * codes.shape[-1]), dtype=torch.float32
    ),
    lib=_library,
)


def paired(codes: Any) -> Any:
    """Two codes of 4 bits in each byte."""
    return codes[..., ::2] | codes[..., 1::2] << 4


class PackedWeights(torch.nn.Module):  # type: ignore[misc]
    """[..., columns, depth], with a scale and perhaps a zero point for each block along the depth.
    Codes of a `kind` lie in pairs. Calling it gives the weights."""

    def __init__(self, codes: Any, scales: Any, zero_points: Any, kind: str | None) -> None:
        super().__init__()
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)
        self.register_buffer("zero_points", zero_points)
        self.kind = kind
        self.dtype = scales.dtype

    @classmethod
    def of_tiles(
        cls, codes: Any, scales: Any, zero_points: Any, tile: Sequence[int], kind: str | None = None
    ) -> "PackedWeights":
        """The tables have an entry for each tile of [columns, depth]. The last may be short."""
        columns, depth = codes.shape[-2], codes.shape[-1] * (2 if kind else 1)
        counts = (*codes.shape[:-2], -(-columns // tile[0]), -(-depth // tile[1]))
        rows = torch.arange(columns, device=codes.device) // tile[0]
        blocks = torch.arange(0, depth, math.gcd(tile[1], depth), device=codes.device) // tile[1]

        def by_block(table: Any) -> Any:
            if table.numel() != math.prod(counts):
                raise _core.Error(
                    f"it has {table.numel()} scales or zero points for {math.prod(counts)} blocks"
                )
            return table.reshape(counts)[..., rows, :][..., blocks].contiguous()

        zero_points = None if zero_points is None else by_block(zero_points)
        return cls(codes.contiguous(), by_block(scales), zero_points, kind)

    @classmethod
    def of_experts(cls, parts: Sequence[Sequence["PackedWeights"]]) -> "PackedWeights":
        """Each part has some of the columns, for every expert."""

        def joined(name: str) -> Any:
            if getattr(parts[0][0], name) is None:
                return None
            return torch.cat([torch.stack([getattr(x, name) for x in part]) for part in parts], 1)

        return cls(joined("codes"), joined("scales"), joined("zero_points"), parts[0][0].kind)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.codes.shape[:-1], self.codes.shape[-1] * (2 if self.kind else 1))

    def forward(self, _stand_in: Any = None) -> Any:
        codes = torch.ops.offramp.decode(self.codes, self.kind) if self.kind else self.codes.float()
        blocks = codes.unflatten(-1, (self.scales.shape[-1], -1))
        if self.zero_points is not None:
            blocks = blocks - self.zero_points.float().unsqueeze(-1)
        return (blocks * self.scales.float().unsqueeze(-1)).flatten(-2).to(self.dtype)

    def stand_for(self, owner: Any, name: str) -> None:
        """Reading that parameter of `owner` then decodes these."""
        setattr(owner, name, torch.nn.Parameter(self.scales.new_zeros(()), requires_grad=False))
        parametrize.register_parametrization(owner, name, self, unsafe=True)


class PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """`order` has the input's channel for each place along the weights' depth, if they differ.
    `rounding` is a module that the input goes through first."""

    def __init__(self, packed: PackedWeights, order: Any = None, rounding: Any = None) -> None:
        super().__init__()
        self.packed = packed
        self.rounding = rounding
        self.out_features, self.in_features = packed.shape
        self.register_buffer("order", order)
        self.register_buffer("bias", None)

    @property
    def weight(self) -> Any:
        """For the models that read it themselves."""
        return self.packed() if self.order is None else self.packed()[:, self.order.argsort()]

    def forward(self, x: Any) -> Any:
        if self.rounding is not None:
            x = self.rounding(x)
        if self.order is not None:
            x = x.index_select(-1, self.order)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return functional.linear(x, self.packed().to(x.dtype), bias)
