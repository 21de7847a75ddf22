"""Sample inputs that come from Python and not from files."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from offramp import _core

Batch: TypeAlias = list[tuple[str, _core.Tensor]]
Batches: TypeAlias = Iterator[Batch]
Example: TypeAlias = Callable[[], Batch]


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


def example_of(exported: Any) -> Example | None:
    """What gives the inputs that a PyTorch program was exported on, as far as they hold values."""
    import torch
    from torch.utils import _pytree as pytree

    if exported.example_inputs is None:
        return None
    specs = exported.graph_signature.input_specs
    names = [spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"]

    def example() -> Batch:
        batch = []
        for name, value in zip(names, pytree.tree_leaves(exported.example_inputs), strict=False):
            is_real = type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_meta
            if is_real or isinstance(value, int | float):
                # The model may never read it.
                with contextlib.suppress(_core.Error, BufferError):
                    batch.append((name, _on_host(value)))
        return batch

    return example


def _on_host(value: Any) -> _core.Tensor:
    return _core.Tensor.of(value.cpu() if hasattr(value, "cpu") else value)


def _convert(samples: Iterable[Any]) -> Batches:
    for index, sample in enumerate(samples):
        problem = f"cannot use the sample at index {index}"
        if not isinstance(sample, Mapping):
            kind = type(sample).__name__
            raise _core.Error(f"{problem}: it must be a dict of inputs, but is a {kind}")
        batch = []
        for name, value in sample.items():
            try:
                batch.append((str(name), _on_host(value)))
            except (_core.Error, ValueError) as error:
                raise _core.Error(f'{problem}: input "{name}": {error}') from error
        yield batch
