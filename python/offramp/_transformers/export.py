"""Exports the step that reads one token, as src/generation/decoder/one_token.h describes it."""

import inspect
from collections.abc import Mapping
from typing import Any
from unittest import mock

import torch
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._sympy.value_ranges import ValueRanges
from transformers.modeling_outputs import BaseModelOutput

from offramp._torch.tracing import Example, trace
from offramp._transformers.cache import CacheForm
from offramp._transformers.models import Source

_EXAMPLE_KEYS = 4


def export_one_token(model: Any, source: Source | None, lent: Mapping[str, Any]) -> Any:
    """The weights that are `lent`, by their names, are inputs."""
    forward = model.forward
    takes_positions = "position_ids" in inspect.signature(forward).parameters
    cache = CacheForm(model)

    def encode(given: Any) -> Any:
        if source is not None and source.is_encoded:
            return BaseModelOutput(last_hidden_state=given)
        return model.get_encoder()(**{model.main_input_name: given}, return_dict=True)

    def step(token: Any, keys: Any, source: Any, offramp_weight: Any, states: list[Any]) -> Any:
        weights = dict(zip(lent, offramp_weight, strict=True))
        with _reparametrize_module(model, weights, tie_weights=True):
            return read(token, keys.shape[0] - 1, source, states)

    def read(token: Any, length: Any, source: Any, states: list[Any]) -> Any:
        if source is not None:
            inputs = {"encoder_outputs": encode(source), "decoder_input_ids": token}
        else:
            inputs = {"input_ids": token}
            if takes_positions:  # As `generate` does.
                inputs["position_ids"] = torch.full_like(token, length)
        return cache.call(forward, inputs, length, states)

    token = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
    keys = token.new_zeros(_EXAMPLE_KEYS)
    dynamic = torch.export.ShapesCollection()
    dynamic[keys] = {0: torch.export.Dim.AUTO}
    if source is not None:
        dynamic[source.example] = dict.fromkeys(source.varying_axes, torch.export.Dim.AUTO)
    weights = [_contiguous_view(x) for x in lent.values()]
    args = token, keys, source and source.example, weights, cache.example_states
    # The model itself is exported, so that its parts keep their names.
    with mock.patch.object(model, "forward", step):
        program = trace(model, Example(args, {}, dynamic))
    _admit_short_lengths(program)
    return program


def _contiguous_view(weight: Any) -> Any:
    """An example of its shape, which takes no memory and does not keep the weight from moving."""
    place = weight.data_ptr(), weight.device, weight.nbytes
    storage = torch._C._construct_storage_from_data_pointer(*place)
    return weight.new_empty(0).set_(storage, 0, weight.shape)


def _admit_short_lengths(program: Any) -> None:
    """An export takes each length to be at least 2. Yet the first token is its only key."""
    for symbol, known in program.range_constraints.items():
        if symbol.is_Symbol and known.lower == 2:
            program.range_constraints[symbol] = ValueRanges(1, known.upper)
