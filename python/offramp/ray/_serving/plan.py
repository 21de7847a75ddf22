"""What the user asked for, checked against the model."""

import dataclasses
import math
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offramp._core import OptionError
from offramp._generator import Generator
from offramp.ray import _pretrained
from offramp.ray._arguments import expect_positive, expect_verdict
from offramp.ray._files import ModelFile, write_file
from offramp.ray._grouping import Grouping
from offramp.ray._padding import Padding
from offramp.ray._serving.protocol import expect_datatypes
from offramp.ray._signature import Signature

_OF_PADDING = ("padded_axis", "mask_fill", "max_length")
_OF_BATCHES = ("max_batch_size", "batch_wait", "independent_rows", "mask", *_OF_PADDING)
_OF_SEQUENCES = ("max_sequences", "sequence_timeout")
_DEFAULTS_OF_DEPLOYMENT = {"batch_wait": 0.002, "max_request_rows": None}


@dataclass(frozen=True)
class Settings:
    """docs/serving.md describes these."""

    name: str = "model"
    max_batch_size: int = 32
    batch_wait: float | None = None
    independent_rows: bool | None = None
    mask: str | None = None
    padded_axis: int | Mapping[str, int] = 1
    mask_fill: float = 0
    max_length: int = 8192
    max_request_bytes: int = 64 << 20
    max_request_rows: int | None = 4096
    max_queue: int = 1024
    max_sequences: int = 64
    sequence_timeout: float = 60
    tokenizer: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise OptionError(f"name is {self.name!r}, but may hold only letters, digits and _ . -")
        times = (
            ("batch_wait", self.batch_wait or 0, 0),
            ("sequence_timeout", self.sequence_timeout, 1e-3),
        )
        for name, value, least in times:
            if not (isinstance(value, int | float) and least <= value < math.inf):
                raise OptionError(f"{name} is {value!r}, but must be {least} seconds or more")
        counts = ["max_batch_size", "max_length", "max_request_bytes", "max_queue", "max_sequences"]
        counts += ["max_request_rows"] * (self.max_request_rows is not None)
        expect_positive(**{name: getattr(self, name) for name in counts})
        expect_verdict(self.independent_rows)
        if not isinstance(self.padded_axis, int | Mapping):
            raise OptionError(f"padded_axis is {self.padded_axis!r}, but must be an axis")
        if not isinstance(self.mask_fill, int | float):
            raise OptionError(f"mask_fill is {self.mask_fill!r}, but must be a number")

    def refuse(self, reason: str, *names: str) -> None:
        for field in dataclasses.fields(self):
            defaults = field.default, _DEFAULTS_OF_DEPLOYMENT.get(field.name, field.default)
            if field.name in names and getattr(self, field.name) not in defaults:
                raise OptionError(f"{field.name} would do nothing, since {reason}")


@dataclass(frozen=True)
class Plan:
    """All that the gateway and the replicas know of the model, but for its file."""

    settings: Settings
    replicas: int
    """The most that there will be."""
    signature: Signature | None
    """None for a generator."""
    padding: Padding | None = None
    tokenizer: str | None = None
    """In the JSON of the package `tokenizers`."""


def prepare(
    model: Any, options: Mapping[str, Any], settings: Settings, replicas: int, folder: Path
) -> tuple[ModelFile, Plan]:
    """Compiles the model into `folder`."""
    tokenizer = None if settings.tokenizer is None else _pretrained.tokenizer_at(settings.tokenizer)
    if _pretrained.is_pretrained(model, options):
        if _pretrained.generates(model):
            tokenizer = tokenizer or _pretrained.own_tokenizer(model)
            model, options = Generator(model, **options), {}
        else:
            model, inputs = _pretrained.encoder(model)
            options = inputs | dict(options)
    file = write_file(model, options, folder)
    if file.signature:
        return file, plan_program(settings, replicas, file.signature)
    settings.refuse("the model is a generator", *_OF_BATCHES, *_OF_SEQUENCES, "max_request_rows")
    return file, Plan(settings, replicas, None, tokenizer=tokenizer)


def plan_program(settings: Settings, replicas: int, signature: Signature) -> Plan:
    expect_datatypes(signature)
    settings.refuse("the model is not a generator", "tokenizer")
    if signature.has_state:
        settings.refuse("the steps of a model with state are not merged", *_OF_BATCHES)
        return Plan(settings, replicas, signature)
    settings.refuse("the model has no state", *_OF_SEQUENCES)
    if not Grouping(signature, settings.independent_rows).merges:
        reason = signature.why_no_rows() or signature.why_rows_depend()
        settings.refuse(reason or "independent_rows is False", "mask")
        if settings.independent_rows is None and not signature.why_no_rows():
            warnings.warn(f"each request will run alone, since {reason}", stacklevel=4)
    if settings.mask is None:
        settings.refuse("no mask is named", *_OF_PADDING)
        return Plan(settings, replicas, signature)
    padding = Padding(signature, settings.mask, settings.padded_axis, settings.mask_fill)
    return Plan(settings, replicas, signature, padding)
