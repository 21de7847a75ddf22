"""What transformers' conventions tell of a model, whatever its architecture."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import transformers

from offramp import _core
from offramp._quantized import checkpoints
from offramp._quantized.loaded import packed_layers

_EXAMPLE_TOKENS = 5
_EXAMPLE_SAMPLES = 16000
_AUTO_CLASSES = ("CausalLM", "Seq2SeqLM", "SpeechSeq2Seq", "ImageTextToText")


@dataclass(frozen=True)
class Source:
    """What an encoder reads, for a batch of one."""

    example: Any
    varying_axes: tuple[int, ...] = ()
    is_encoded: bool = False  # If so it is what the encoder gives, which is then left out.


def load(folder: str | os.PathLike[str]) -> Any:
    """Runs none of the folder's own code."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        # Many an encoder-decoder also has a class for its decoder alone.
        for kind in _AUTO_CLASSES[1 if config.is_encoder_decoder else 0 :]:
            loader = getattr(transformers, f"AutoModelFor{kind}")
            if type(config) in loader._model_mapping:
                if checkpoints.is_quantized(folder, config):
                    return checkpoints.load(loader, folder, config)
                return loader.from_pretrained(folder, dtype="auto", trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _core.Error(f"transformers cannot load {os.fspath(folder)!r}: {error}") from error
    raise _core.Error(f"the {config.model_type} model in {os.fspath(folder)!r} does not generate")


def expect_generating(model: Any) -> None:
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        raise _core.Error(
            f"a {type(model).__name__} is not a model of transformers that generates\n"
            "  hint: load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM"
        )


def example_source(model: Any, given: Any) -> Source | None:
    """`given` is one request's input to the encoder, which fixes the shape of all."""
    if not model.config.is_encoder_decoder:
        if given is not None:
            raise _core.OptionError("example_inputs is only for a model that has an encoder")
        return None
    name, config = model.main_input_name, getattr(model.get_encoder(), "config", model.config)

    def features(*shape: int) -> Any:
        return torch.zeros(1, *shape, dtype=model.dtype, device=model.device)

    if name == "input_ids":
        if given is not None:
            raise _core.OptionError("example_inputs is not for an encoder that reads tokens")
        return Source(features(_EXAMPLE_TOKENS).long(), (1,))
    if given is not None:
        return Source(features(*torch.as_tensor(given).shape))
    if name == "input_values":
        return Source(features(_EXAMPLE_SAMPLES), (1,))
    if name == "pixel_values" and isinstance(getattr(config, "image_size", None), int):
        return Source(features(config.num_channels, config.image_size, config.image_size))
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        parts = model.get_encoder().modules()
        stride = math.prod(x.stride[0] for x in parts if isinstance(x, torch.nn.Conv1d))
        return Source(features(config.num_mel_bins, config.max_source_positions * stride))
    raise _core.OptionError(
        f"the model's configuration does not give the shape of its {name}\n"
        "  hint: pass one request's as example_inputs, without an axis for the batch"
    )


@contextlib.contextmanager
def exportable(model: Any) -> Iterator[int]:
    """Sets the model up to be exported, and gives the most tokens for which that holds."""
    with contextlib.ExitStack() as stack:

        def patch(owner: Any, name: str, value: Any) -> None:
            stack.enter_context(mock.patch.dict(vars(owner), {name: value}))

        stack.enter_context(packed_layers(model))
        parts = list(model.modules())
        for part in parts:
            if part.training:
                stack.callback(setattr, part, "training", True)
                part.training = False
        for config in {id(x.config): x.config for x in parts if _has_config(x)}.values():
            if config._attn_implementation not in (None, "sdpa", "eager"):
                patch(config, "_attn_implementation_internal", "eager")
            patch(config, "_experts_implementation_internal", "batched_mm")
        _expect_causal(model)
        max_length = sys.maxsize
        for part in parts:
            if lengths := _lengths_of_fixed_rotation(part):
                max_length = min(max_length, *lengths)
                kinds = part.rope_type
                fixed = dict.fromkeys(kinds, "default") if isinstance(kinds, dict) else "default"
                patch(part, "rope_type", fixed)
        yield max_length


def _has_config(part: Any) -> bool:
    return isinstance(getattr(part, "config", None), transformers.PreTrainedConfig)


def _lengths_of_fixed_rotation(part: Any) -> list[int]:
    """Beyond these a rotary embedding changes for all tokens, even those that are in the cache."""
    kinds = getattr(part, "rope_type", None)
    if kinds is None or not _has_config(part):
        return []
    parameters = part.config.rope_parameters
    each = [parameters[name] for name in kinds] if isinstance(kinds, dict) else [parameters]
    long = [x["original_max_position_embeddings"] for x in each if x["rope_type"] == "longrope"]
    dynamic = [part.config.max_position_embeddings for x in each if "dynamic" in x["rope_type"]]
    return long + dynamic


def _expect_causal(model: Any) -> None:
    """A step for one token cannot show that the tokens of a prompt see those after them."""
    if model.config.is_encoder_decoder:
        return
    middle = model.config.get_text_config(decoder=True).vocab_size // 2
    tokens = torch.tensor([[0, 1], [0, 2]], device=model.device) + middle
    with torch.no_grad():
        one, other = model(input_ids=tokens, return_dict=True).logits[:, 0].float()
    if (one - other).abs().max() > 16 * torch.finfo(model.dtype).eps * one.abs().max():
        raise _core.Error("cannot generate with this model: its tokens see those that follow them")
