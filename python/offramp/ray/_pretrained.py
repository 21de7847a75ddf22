"""Models and tokenizers of transformers, by folder or by name. Each function imports its needs."""

import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offramp._core import Error

_FILE_SUFFIXES = (".engine", ".ofr", ".onnx", ".plan", ".pt", ".pt2", ".pth", ".trt", ".ts")
_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def is_pretrained(model: Any, options: Mapping[str, Any]) -> bool:
    """A folder, what can only be a name on the Hub, or a loaded model that generates."""
    if not isinstance(model, str | os.PathLike):
        loaded = getattr(sys.modules.get("transformers"), "GenerationMixin", ())
        return isinstance(model, loaded) and "example_inputs" not in options
    if Path(model).exists():
        return Path(model).is_dir()
    is_name = isinstance(model, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model)
    return bool(is_name) and Path(model).suffix not in _FILE_SUFFIXES


def generates(model: Any) -> bool:
    if not isinstance(model, str | os.PathLike):
        return True
    with _loading(model) as transformers:
        saved_as = _class_of(transformers, model)
    return saved_as is None or bool(saved_as.can_generate())


def encoder(source: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """A model that does not generate, and the options that export it for any batch and length."""
    with _loading(source) as transformers:
        model = _class_of(transformers, source).from_pretrained(source, dtype="float32")
    import torch

    config, size = model.config, torch.export.Dim.AUTO
    config.use_cache = False
    if model.main_input_name == "input_ids":
        has_types = getattr(config, "type_vocab_size", 1) > 1
        taken = inspect.signature(model.forward).parameters
        names = [name for name in _TOKEN_INPUTS[: 2 + has_types] if name in taken]
        examples = {name: torch.ones(2, 5, dtype=torch.int64) for name in names}
        axes = {0: size, 1: size}
    elif model.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 224)
        examples = {"pixel_values": torch.zeros(2, config.num_channels, side, side)}
        axes = {0: size}
    else:
        raise Error(
            f"the model's configuration does not give the shape of its {model.main_input_name}\n"
            "  hint: export it with torch.export, and serve the .pt2 file"
        )
    return model, {"example_inputs": examples, "dynamic_shapes": dict.fromkeys(examples, axes)}


def own_tokenizer(model: Any) -> str | None:
    source = model if isinstance(model, str | os.PathLike) else model.name_or_path
    if not source:
        return None
    try:
        return tokenizer_at(source)
    except Error:
        return None


def tokenizer_at(source: str | os.PathLike[str]) -> str:
    """As the JSON of the package `tokenizers`, which is all that a replica then needs."""
    if Path(source).is_file():
        try:
            from tokenizers import Tokenizer

            return str(Tokenizer.from_file(os.fspath(source)).to_str())
        except Exception as error:
            raise Error(f"cannot read the tokenizer {os.fspath(source)!r}: {error}") from None
    with _loading(source) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # Where there are no files, transformers makes up one of special tokens alone.
    words = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    if not hasattr(tokenizer, "backend_tokenizer") or len(words) <= 1:
        raise Error(f"{os.fspath(source)!r} has no tokenizer that the package tokenizers can run")
    return str(tokenizer.backend_tokenizer.to_str())


def _class_of(transformers: Any, source: str | os.PathLike[str]) -> Any:
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    return getattr(transformers, config.architectures[0], None) if config.architectures else None


@contextmanager
def _loading(source: str | os.PathLike[str]) -> Iterator[Any]:
    problem = f"{os.fspath(source)!r} is no file, and transformers cannot load it"
    try:
        import transformers

        yield transformers
    except ModuleNotFoundError as error:
        raise Error(f"{problem}: {error}\n  hint: pip install torch transformers") from None
    except Exception as error:
        raise Error(f"{problem}: {error}") from None
