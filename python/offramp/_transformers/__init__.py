"""Turns a model of transformers into a decoder's graphs. Importing this needs PyTorch."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any

from offramp import _core
from offramp._api import _encode
from offramp._torch.eager import running_eagerly
from offramp._torch.tensors import default_to_own_gpu
from offramp._torch.translate import translate
from offramp._transformers import models
from offramp._transformers.export import export_one_token
from offramp._transformers.generation_config import NEUTRAL_CONFIG, generation_config_of


def decoder_of(
    model: Any,
    options: dict[str, Any],
    max_tokens: int,
    cache: str | None = None,
    export: Callable[[], Any] | None = None,
) -> _core.Decoder:
    """Takes `example_inputs` out of the options, and sets their `device` to the model's.

    A caller that has its own way to `export` the model also gives each request its config.
    """
    if isinstance(model, str | os.PathLike):
        model = models.load(model)
    models.expect_generating(model)
    config = NEUTRAL_CONFIG
    if export is None:
        source = models.example_source(model, options.pop("example_inputs", None))
        config = generation_config_of(model)
        export = functools.partial(export_one_token, model, source, {})
    default_to_own_gpu(options, model, None)
    encoded = _encode(options)
    try:
        with running_eagerly(), models.exportable(model) as max_length:
            exported = export()
    except _core.Error:
        raise
    except Exception as error:
        raise _core.Error(f"PyTorch cannot export the model: {error}") from error
    settings = {
        "max_length": min(max_tokens, max_length),
        "fp8_cache": cache == "fp8",
        "config": config,
    }

    def consume(archive: Any, functions: dict[str, _core.Function]) -> _core.Decoder:
        if functions:
            raise _core.Error(
                f"cannot generate with this model: only PyTorch can run {', '.join(functions)}"
            )
        return _core.import_decoder(archive, encoded, json.dumps(settings))

    return translate(exported, consume)
