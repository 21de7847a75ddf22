"""Hides PEFT's LoRA layers from what is compiled.

For the length of a call, each gives way to its base layer, whose weight is then the sum of its own
and the adapters'. So one graph serves every adapter, rank and scale, and none. The sums are made
again at each call, since nothing tells when a factor has been written.
"""

import contextlib
import itertools
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

import torch

# The most elements of the updates that exist at once.
_BATCH_ELEMENTS = 1 << 26

# The sums of each LoRA layer. They keep their addresses, which CUDA graphs hold.
_SUMS: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


class _Update(NamedTuple):
    target: Any
    up: Any
    down: Any
    scale: float
    is_transposed: bool


class Adapters:
    """Those of one module. Unless it `merges`, they stay in sight."""

    def __init__(self, module: Any, *, merges: bool) -> None:
        self.module, self._merges = module, merges
        self._tables: list[dict[str, Any]] = []  # Of the children of each part.
        self._children: list[Any] | None = None
        self._parameters: list[dict[str, Any]] = []
        self._places: list[tuple[dict[str, Any], str, Any]] = []
        self._has_others = False
        self._flags: list[bool] = []

    def take_scale(self, kwargs: dict[str, Any]) -> float:
        """diffusers passes a scale for the adapters among the attention's arguments. It is left
        there if any adapter stays in sight."""
        for name, given in kwargs.items():
            if type(given) is dict and "scale" in given and name.endswith("attention_kwargs"):
                if not hasattr(type(self.module), "load_lora_adapter"):
                    break
                self._survey()
                if not self._has_others and all(_can_merge(x) for *_, x in self._places):
                    kwargs[name] = {key: x for key, x in given.items() if key != "scale"} or None
                return float(given["scale"])
        return 1.0

    def hidden(self, scale: float = 1.0) -> contextlib.AbstractContextManager[bool]:
        """It gives whether the module has been changed."""
        self._survey()
        is_plain = not self._places and not self._switched()
        return contextlib.nullcontext(False) if is_plain else self._changed(scale)

    @contextlib.contextmanager
    def _changed(self, scale: float) -> Iterator[bool]:
        with contextlib.ExitStack() as undo:
            places = [place for place in self._places if _can_merge(place[2])]
            sums = _add_up([layer for *_, layer in places], scale)
            replaced: list[tuple[MutableMapping[str, Any], str, Any]] = []
            undo.callback(_put_back, replaced)
            for table, name, layer in places:
                base = layer._modules["base_layer"]
                replaced += (table, name, layer), (base._parameters, "weight", base.weight)
                table[name], base._parameters["weight"] = base, sums.get(layer, base.weight)
            switched = self._switched()
            undo.callback(_switch, switched)
            _switch(switched)
            yield True

    def _survey(self) -> None:
        if self._children == _values_of(self._tables):
            return
        tuners = sys.modules.get("peft.tuners.tuners_utils")
        tuner = tuners.BaseTunerLayer if tuners is not None else ()
        self._places, self._has_others = [], False
        parts = [self.module]
        for part in parts:
            for name, child in part._modules.items():
                if self._merges and isinstance(child, tuner) and _is_plain_lora(child):
                    self._places.append((part._modules, name, child))
                    parts.append(child.base_layer)
                elif child is not None and not isinstance(child, torch.jit.ScriptModule):
                    self._has_others |= isinstance(child, tuner)
                    parts.append(child)
        self._tables = [part._modules for part in parts if part._modules]
        self._parameters = [part._parameters for part in parts if part._parameters]
        self._children = _values_of(self._tables)

    def _switched(self) -> list[Any]:
        """The parameters whose `requires_grad` is not what it first was. PEFT clears them all, and
        Dynamo guards them even where there are no gradients."""
        if torch.is_grad_enabled():
            return []
        parameters = [x for x in _values_of(self._parameters) if x is not None]
        flags = [x.requires_grad for x in parameters]
        if len(flags) != len(self._flags):
            self._flags = flags
        if flags == self._flags:
            return []
        pairs = zip(parameters, self._flags, strict=True)
        return [
            x
            for x, first in dict(pairs).items()
            if x.requires_grad != first and x.is_floating_point() and not x.is_inference()
        ]


def _values_of(tables: list[dict[str, Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(map(dict.values, tables)))


def _put_back(replaced: list[tuple[MutableMapping[str, Any], str, Any]]) -> None:
    for table, name, value in reversed(replaced):
        table[name] = value


def _switch(parameters: list[Any]) -> None:
    for parameter in parameters:
        parameter.requires_grad = not parameter.requires_grad


def _is_plain_lora(layer: Any) -> bool:
    from peft.tuners import lora

    kinds = lora.Linear, lora.layer.Conv1d, lora.Conv2d, lora.Conv3d
    return type(layer) in kinds and getattr(layer.base_layer, "groups", 1) == 1


def _active(layer: Any) -> list[str]:
    if layer.disable_adapters or layer.merged:
        return []
    return [name for name in layer.active_adapters if name in layer.scaling]


def _can_merge(layer: Any) -> bool:
    """Whether the layer now computes what its base layer would with the sum."""
    parts = layer._modules
    base = parts["base_layer"]
    weight = base._parameters.get("weight")
    if type(weight) is not torch.nn.Parameter or weight.is_meta or weight.itemsize < 2:
        return False
    is_hooked = any(x._forward_hooks or x._forward_pre_hooks for x in (layer, base))
    if is_hooked or "forward" in vars(layer) or (layer.disable_adapters and layer.merged):
        return False
    for name in _active(layer):
        dropout = parts["lora_dropout"]._modules[name]
        drops = dropout.training and not isinstance(dropout, torch.nn.Identity)
        if drops or name in layer.lora_variant or layer.lora_bias[name]:
            return False
    return True


@torch.no_grad()  # type: ignore[untyped-decorator]
def _add_up(layers: list[Any], scale: float) -> dict[Any, Any]:
    """The weight of each layer that has active adapters. Updates of one shape are made together."""
    sums, weights, alike = {}, [], defaultdict(list)
    for layer in layers:
        if not (names := _active(layer)):
            _SUMS.pop(layer, None)
            continue
        parts = layer._modules
        weights.append(parts["base_layer"]._parameters["weight"])
        sums[layer] = target = _room_for_sum(layer, weights[-1])
        for name in names:
            up, down = (parts[x]._modules[name]._parameters["weight"] for x in ("lora_B", "lora_A"))
            is_transposed = getattr(layer, "fan_in_fan_out", False)
            update = _Update(target, up, down, layer.scaling[name] * scale, is_transposed)
            kind = name, up.shape, down.shape, up.dtype, target.dtype, target.device
            alike[kind, update.scale, is_transposed].append(update)
    if sums:
        torch._foreach_copy_(list(sums.values()), weights)
    for updates in alike.values():
        count = max(_BATCH_ELEMENTS // updates[0].target.numel(), 1)
        for start in range(0, len(updates), count):
            _apply(updates[start : start + count])
    return sums


def _room_for_sum(layer: Any, weight: Any) -> Any:
    def form(x: Any) -> tuple[Any, ...]:
        return x.shape, x.stride(), x.dtype, x.device

    room = _SUMS.get(layer)
    if room is None or form(room) != form(weight):
        with torch.inference_mode(False):
            room = _SUMS[layer] = torch.nn.Parameter(torch.empty_like(weight))
    room.requires_grad = weight.requires_grad
    return room


def _apply(updates: list[_Update]) -> None:
    first = updates[0]
    ups = torch.stack([x.up for x in updates]).flatten(2).to(first.target.device)
    downs = torch.stack([x.down for x in updates]).flatten(2).to(first.target.device)
    with torch.autocast(ups.device.type, enabled=False):
        products = downs.mT @ ups.mT if first.is_transposed else ups @ downs
    products = products.to(first.target.dtype).view(-1, *first.target.shape)
    torch._foreach_add_([x.target for x in updates], products.unbind(), alpha=first.scale)
