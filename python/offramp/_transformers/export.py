"""Exports the step that reads one token, as src/generation/decoder/one_token.h describes it."""

import inspect
from typing import Any
from unittest import mock

import torch
from torch.utils._sympy.value_ranges import ValueRanges

from offramp import _core
from offramp._torch.tracing import Example, trace
from offramp._transformers.cache import marking_cache
from offramp._transformers.complex_pairs import ComplexAsPairs
from offramp._transformers.models import Source

_EXAMPLE_KEYS = 4


def export_one_token(model: Any, source: Source | None) -> Any:
    forward = model.forward
    takes_positions = "position_ids" in inspect.signature(forward).parameters

    def step(token: Any, keys: Any, source: Any = None) -> Any:
        length = keys.shape[0] - 1
        inputs = {"past_key_values": marking_cache(model.config, length), "use_cache": True}
        if source is not None:
            inputs |= {model.main_input_name: source, "decoder_input_ids": token}
        else:
            inputs["input_ids"] = token
            if takes_positions:  # As `generate` does.
                inputs["position_ids"] = torch.full_like(token, length)
        with ComplexAsPairs():
            return forward(**inputs, return_dict=True).logits

    token = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
    args, dynamic = [token, token.new_zeros(_EXAMPLE_KEYS)], [{}, {0: torch.export.Dim.AUTO}]
    if source is not None:
        args.append(source.example)
        dynamic.append(dict.fromkeys(source.varying_axes, torch.export.Dim.AUTO))
    try:
        # The model itself is exported, so that its parts keep their names.
        with mock.patch.object(model, "forward", step):
            program = trace(model, Example(tuple(args), {}, tuple(dynamic)))
    except _core.Error:
        raise
    except Exception as error:
        raise _core.Error(f"PyTorch cannot export the model: {error}") from error
    _admit_short_lengths(program)
    return program


def _admit_short_lengths(program: Any) -> None:
    """An export takes each length to be at least 2. Yet the first token is its only key."""
    for symbol, known in program.range_constraints.items():
        if symbol.is_Symbol and known.lower == 2:
            program.range_constraints[symbol] = ValueRanges(1, known.upper)
