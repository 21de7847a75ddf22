"""A cache that holds no keys or values, and shows in an export where the model uses them."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from transformers import cache_utils

from offramp import _core

_library = torch.library.Library("offramp", "FRAGMENT")
_library.define("cached(Tensor newest, SymInt length) -> Tensor")
_library.impl("cached", lambda x, length: x.new_empty(*x.shape[:-2], length, x.shape[-1]), "Meta")

# Those that keep nothing but keys, values and the states below. A release may lack some.
_LAYERS = (
    "DummyLayer",
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
)
_STATES = ("conv_states", "recurrent_states")


class CacheForm:
    """How one model takes its cache, and what that has in it."""

    def __init__(self, model: Any) -> None:
        names = inspect.signature(model.forward).parameters
        arguments = [x for x in ("past_key_values", "cache_params", "cache") if x in names]
        if not arguments:
            raise _core.Error("cannot generate with this model: it takes no cache of transformers")
        self._argument, self._config = arguments[0], model.config
        self._cache = cache_utils.DynamicCache(config=model.config)
        for number, layer in enumerate(self._cache.layers):
            if type(layer).__name__ not in _LAYERS:
                raise _core.Error(
                    f"cannot generate with this model: its layer {number} keeps a "
                    f"{type(layer).__name__}, which is more than keys, values and states"
                )
        if any(hasattr(layer, _STATES[0]) for layer in self._cache.layers):
            # Only a call tells the shapes of the states.
            tokens = torch.zeros(1, 2, dtype=torch.int64, device=model.device)
            with torch.no_grad():
                model(input_ids=tokens, use_cache=True, **{self._argument: self._cache})
        self.example_states = [torch.zeros_like(x) for x in _states_in(self._cache)]

    def call(self, forward: Any, inputs: dict[str, Any], length: Any, states: list[Any]) -> Any:
        """The logits and the next states, after `length` tokens that have left these."""
        given = iter(states)
        own = cache = copy.copy(self._cache)
        own.layers = [_marking(layer, length, given) for layer in own.layers]
        if self._config.is_encoder_decoder:
            cross = copy.copy(own)
            cross.layers = [_passing() for _ in own.layers]
            cache = cache_utils.EncoderDecoderCache(own, cross)
        result = forward(**inputs, **{self._argument: cache}, use_cache=True, return_dict=True)
        return result.logits, *_states_in(own)


def _marking(original: Any, length: Any, states: Iterator[Any]) -> Any:
    layer = copy.copy(original)
    for name, value in vars(original).items():
        if isinstance(value, dict):
            setattr(layer, name, dict(value))
        elif torch.is_tensor(value) and name.startswith("cumulative_length"):
            setattr(layer, name, torch.full((), length, device=value.device))
    for held, key in _places_of_states(layer):
        held[key] = next(states).clone()
    if isinstance(layer, cache_utils.DynamicLayer):
        _mark_keys(layer, length)
    return layer


def _mark_keys(layer: Any, length: Any) -> None:
    """It then gives all keys, even to a sliding window, which the model's mask states too."""

    def update(keys: Any, values: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
        nonlocal length
        length = length + keys.shape[-2]
        layer.keys, layer.values = (torch.ops.offramp.cached(x, length) for x in (keys, values))
        return layer.keys, layer.values

    layer.is_initialized, layer.update = True, update
    layer.get_seq_length = lambda: length
    layer.get_mask_sizes = lambda queries: (length + queries, 0)


def _passing() -> Any:
    """For an encoder's keys and values, which come all at once."""
    layer = cache_utils.DynamicLayer()
    layer.update = lambda keys, values, *_args, **_kwargs: (keys, values)
    return layer


def _places_of_states(layer: Any) -> list[tuple[dict[int, Any], int]]:
    kinds = [getattr(layer, name, {}) for name in _STATES]
    return [(held, key) for held in kinds for key in held if held[key] is not None]


def _states_in(cache: Any) -> list[Any]:
    return [held[key] for layer in cache.layers for held, key in _places_of_states(layer)]
