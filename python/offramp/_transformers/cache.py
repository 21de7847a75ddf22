"""A cache that holds nothing, and shows in an export where the model uses it."""

from typing import Any

import torch
from transformers import cache_utils

from offramp import _core

_library = torch.library.Library("offramp", "FRAGMENT")
_library.define("cached(Tensor newest, SymInt length) -> Tensor")
_library.impl("cached", lambda x, length: x.new_empty(*x.shape[:-2], length, x.shape[-1]), "Meta")

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class _MarkingLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Gives all keys, even to a sliding window, which the model's mask states too."""

    def __init__(self, length: Any, is_sliding: bool) -> None:
        super().__init__()
        self.is_initialized, self.is_sliding, self._length = True, is_sliding, length

    def update(self, keys: Any, values: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
        self._length = self._length + keys.shape[-2]
        self.keys, self.values = (torch.ops.offramp.cached(x, self._length) for x in (keys, values))
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length


class _PassingLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """For an encoder's keys and values, which come all at once."""

    def update(self, keys: Any, values: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
        return keys, values


def marking_cache(config: Any, length: Any) -> Any:
    """As if it held `length` tokens."""
    own = cache_utils.DynamicCache(config=config)
    for number, layer in enumerate(own.layers):
        if type(layer) not in _PLAIN_LAYERS:
            raise _core.Error(
                f"cannot generate with this model: its layer {number} keeps more than keys and "
                f"values, in a {type(layer).__name__}"
            )
    own.layers = [_MarkingLayer(length, layer.is_sliding) for layer in own.layers]
    if not config.is_encoder_decoder:
        return own
    cross = cache_utils.DynamicCache(config=config)
    cross.layers = [_PassingLayer() for _ in cross.layers]
    return cache_utils.EncoderDecoderCache(own, cross)
