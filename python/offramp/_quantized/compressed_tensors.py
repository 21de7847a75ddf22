"""The format of llm-compressor. A scheme is one of its `config_groups`, as a dict."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from offramp import _core
from offramp._quantized.float8 import as_floats
from offramp._quantized.layers import PackedLinear, PackedWeights
from offramp._quantized.words import grouped, split_words

Settings = Mapping[str, Any]


def scheme_of(config: Settings, layer: str) -> Settings:
    """A layer's own name counts before a pattern, and that before a class."""
    matches = []
    for scheme in config["config_groups"].values():
        for target in scheme["targets"]:
            if target == layer:
                matches.append((0, scheme))
            elif target.startswith("re:") and re.match(target[3:], layer):
                matches.append((1, scheme))
            elif target.isidentifier() and target[0].isupper():
                matches.append((2 if target == "Linear" else 3, scheme))
    if not matches:
        raise _core.Error("none of the config_groups has it as a target")
    found: Settings = min(matches, key=lambda match: match[0])[1]
    return found


def read(tensors: Mapping[str, Any], scheme: Settings) -> PackedLinear:
    settings = scheme["weights"]
    if settings["type"] == "int":
        layer = _of_integers(tensors, settings)
    else:
        layer = PackedLinear(_of_floats(tensors, settings))
    inputs = scheme.get("input_activations")
    if inputs and inputs["num_bits"] == 8 and inputs.get("scale_dtype") != "torch.uint8":
        layer.rounding = _Rounding(inputs, tensors)
    if (inputs and layer.rounding is None) or scheme.get("output_activations"):
        warnings.warn("Offramp leaves activations in floats that the model rounds", stacklevel=1)
    return layer


def _tile_of(settings: Settings, columns: int, depth: int) -> tuple[int, int]:
    if settings["strategy"] == "block":
        return settings["block_structure"][0], settings["block_structure"][1]
    if settings["strategy"] in ("group", "tensor_group"):
        return 1, settings["group_size"]
    return (columns if settings["strategy"] == "tensor" else 1), depth


def _of_integers(tensors: Mapping[str, Any], settings: Settings) -> PackedLinear:
    bits = settings["num_bits"]
    middle = 1 << bits - 1
    is_packed = "weight_packed" in tensors
    columns, depth = tensors["weight_shape"].tolist() if is_packed else tensors["weight"].shape
    rows, group_size = _tile_of(settings, columns, depth)

    def by_column(table: Any) -> Any:
        return table.reshape(-(-columns // rows), -1).repeat_interleave(rows, 0)[:columns]

    scales = by_column(tensors["weight_scale"])
    given = None if settings["symmetric"] else tensors["weight_zero_point"]
    if given is None:
        zero_points = torch.full_like(scales, middle, dtype=torch.uint8)
    elif given.dtype == torch.int32:
        zero_points = split_words(given.t(), bits)[:, :columns].t()
    else:
        zero_points = (by_column(given).int() + middle).byte()

    owners = tensors.get("weight_g_idx")
    if owners is not None and (owners == -1).all():
        owners = None
    if is_packed:
        codes = split_words(tensors["weight_packed"], bits)[:, :depth]
    elif tensors["weight"].is_floating_point():  # The library expands them at the first call.
        groups = torch.arange(depth) // group_size if owners is None else owners.long()
        steps = (tensors["weight"].float() / scales[:, groups]).round()
        codes = (steps + zero_points[:, groups]).clamp(0, 2 * middle - 1).byte()
    else:
        codes = tensors["weight"].view(torch.uint8) + middle
    return grouped(codes, bits, scales, zero_points, group_size, owners)


def _of_floats(tensors: Mapping[str, Any], settings: Settings) -> PackedWeights:
    if settings["type"] != "float" or settings["num_bits"] not in (4, 8):
        raise _core.Error(f"codes of the type {settings['type']}{settings['num_bits']} are unknown")
    scales = as_floats(tensors["weight_scale"]) / tensors.get("weight_global_scale", 1)
    if settings["num_bits"] == 4:
        if "weight_packed" not in tensors:
            raise _core.Error("it has been expanded to floats already")
        tile = (1, settings["group_size"])
        return PackedWeights.of_tiles(tensors["weight_packed"], scales, None, tile, "float4_e2m1fn")
    codes = tensors["weight"]
    tile = _tile_of(settings, *codes.shape)
    if codes.element_size() > 1:
        steps = PackedWeights.of_tiles(torch.ones_like(codes), scales, None, tile)()
        codes = _as_float8(codes.float() / steps)
    return PackedWeights.of_tiles(codes, scales, None, tile)


def _as_float8(x: Any) -> Any:
    largest = torch.finfo(torch.float8_e4m3fn).max
    return x.clamp(-largest, largest).to(torch.float8_e4m3fn)


class _Rounding(torch.nn.Module):  # type: ignore[misc]
    """Rounds a layer's input to 8 bits, by stored scales or by those of each call."""

    def __init__(self, settings: Settings, tensors: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings = dict(settings)
        is_static = not settings["dynamic"]
        self.register_buffer("scale", tensors["input_scale"] if is_static else None)
        is_shifted = is_static and not settings["symmetric"]
        self.register_buffer("zero_point", tensors["input_zero_point"] if is_shifted else None)

    def forward(self, x: Any) -> Any:
        groups = x.unflatten(-1, (-1, size)) if (size := self.settings.get("group_size")) else x
        scale, zero_point = self._measure(groups) if self.scale is None else self._stored(x.dtype)
        steps = groups / scale + zero_point
        if self.settings["type"] == "int":
            codes = steps.clamp(-128, 127).round()
        else:
            codes = _as_float8(steps).to(x.dtype)
        return ((codes - zero_point) * scale).reshape_as(x)

    def _stored(self, dtype: Any) -> tuple[Any, Any]:
        return self.scale.to(dtype), 0 if self.zero_point is None else self.zero_point.to(dtype)

    def _measure(self, x: Any) -> tuple[Any, Any]:
        axes = list(range(x.dim())) if self.settings["strategy"] == "tensor" else [-1]
        span = 255 if self.settings["type"] == "int" else 2 * torch.finfo(torch.float8_e4m3fn).max
        zero_point = 0
        if self.settings["symmetric"]:
            scale = x.abs().amax(axes, keepdim=True) / (span / 2)
        else:
            low = x.amin(axes, keepdim=True).clamp(max=0)
            scale = (x.amax(axes, keepdim=True).clamp(min=0) - low) / span
        scale = torch.where(scale == 0, torch.finfo(x.dtype).eps, scale)
        if not self.settings["symmetric"]:
            zero_point = (-128 - low / scale).clamp(-128, 127).round()
        return scale, zero_point
