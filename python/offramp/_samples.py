"""Sample inputs that come from Python and not from files."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from offramp import _arrays, _core

Batches: TypeAlias = Iterator[list[tuple[str, _core.Tensor]]]


def take_batches(options: dict[str, Any]) -> Batches | None:
    """Takes `samples` out of the options, unless it is a path. Nothing is read yet."""
    if isinstance(options.get("samples"), str | os.PathLike | None):
        return None
    samples = options.pop("samples")
    if not isinstance(samples, Iterable):
        raise _core.OptionError(
            f"samples must be a path, a dict or an iterable of dicts, but is {samples!r}"
        )
    return _convert([samples] if isinstance(samples, Mapping) else samples)


def _convert(samples: Iterable[Any]) -> Batches:
    for index, sample in enumerate(samples):
        problem = f"cannot use the sample at index {index}"
        if not isinstance(sample, Mapping):
            kind = type(sample).__name__
            raise _core.Error(f"{problem}: it must be a dict of inputs, but is a {kind}")
        batch = []
        for name, value in sample.items():
            on_host = value.cpu() if hasattr(value, "cpu") else value
            try:
                batch.append((str(name), _arrays.to_tensor(on_host, None, lambda: 0)))
            except (_core.Error, ValueError) as error:
                raise _core.Error(f'{problem}: input "{name}": {error}') from error
        yield batch
