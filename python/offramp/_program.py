"""Compiled programs, and the contexts that run them."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from offramp import _arrays, _core
from offramp._report import Report


@dataclass(frozen=True)
class Port:
    """An input or an output. An extent that varies is an expression, such as "batch"."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


class Program:
    """A compiled model. Any number of threads may use it at once."""

    def __init__(self, model: _core.Model) -> None:
        self._model = model
        self._dtypes = {port.name: port.dtype for port in model.inputs()}
        self._output_names = [port.name for port in model.outputs()]

    @property
    def inputs(self) -> list[Port]:
        return [_to_port(port) for port in self._model.inputs()]

    @property
    def outputs(self) -> list[Port]:
        return [_to_port(port) for port in self._model.outputs()]

    @property
    def report(self) -> Report:
        """Where the nodes really went."""
        return Report(self._model.report())

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns fresh outputs by name, in the model's order.

        NumPy arrays give NumPy arrays. Tensors of another DLPack library give that library's, on
        the GPU if any input is.
        """
        return _run(self._model.borrow_executor(), inputs, self._dtypes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs in order or by name, and returns the output, or a tuple of several."""
        if len(args) > len(self._dtypes):
            raise _core.Error(
                f"{len(args)} inputs are given, but the model's are {list(self._dtypes)}"
            )
        inputs = dict(zip(self._dtypes, args, strict=False))
        for name in inputs.keys() & kwargs.keys():
            raise _core.Error(f'input "{name}" is given twice')
        outputs = self.run(inputs | kwargs)
        results = tuple(outputs[name] for name in self._output_names)
        return results[0] if len(results) == 1 else results

    def context(self, stream: Any = None) -> "Context":
        """A context for one thread.

        `stream` is a CUDA stream: PyTorch's, CuPy's, or its handle as an int. With one, calls whose
        results stay on the GPU return once the work is queued. Without, once it is done.
        """
        return Context(self._model.create_executor(_stream_handle(stream)), self._dtypes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.ofr` file. An existing file is replaced only once the new one is whole."""
        self._model.save(path)


class Context:
    """The memory, stream and state of one caller. `Program.context` makes one."""

    def __init__(self, executor: _core.Executor, dtypes: Mapping[str, str]) -> None:
        self._executor = executor
        self._dtypes = dtypes
        self._lock = threading.Lock()
        self._bound_outputs: dict[str, Any] = {}

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As `Program.run`. With no inputs it runs on the bound buffers, and returns those."""
        with self._exclusive():
            if inputs is not None:
                return _run(self._executor, inputs, self._dtypes)
            self._executor.run_bound()
            return dict(self._bound_outputs)

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Fixes the contiguous buffers that `run()` reads and writes, so it need not copy them."""
        stream = self._executor.stream
        with self._exclusive():
            self._executor.bind(
                _convert("input", inputs, lambda _, x: _arrays.share(x, stream, writes=False)),
                _convert("output", outputs, lambda _, x: _arrays.share(x, stream, writes=True)),
            )
            self._bound_outputs = dict(outputs)

    def reset(self) -> None:
        """Returns the model's state to its initial values."""
        with self._exclusive():
            self._executor.reset()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise _core.Error("another thread is using this context; give each thread its own")
        try:
            yield
        finally:
            self._lock.release()


def _run(
    executor: _core.Executor, inputs: Mapping[str, Any], dtypes: Mapping[str, str]
) -> dict[str, Any]:
    tensors = _convert(
        "input", inputs, lambda name, x: _arrays.to_tensor(x, dtypes.get(name), executor.stream)
    )
    make_output = _arrays.output_maker(inputs.values())
    return {name: make_output(tensor) for name, tensor in executor.run(tensors)}


def _convert(
    role: str, values: Mapping[str, Any], convert: Callable[[str, Any], _core.Tensor]
) -> list[tuple[str, _core.Tensor]]:
    if not isinstance(values, Mapping):
        raise _core.Error(f"the {role}s must be a dict by name, not a {type(values).__name__}")
    tensors = []
    for name, value in values.items():
        try:
            tensors.append((str(name), convert(name, value)))
        except (_core.Error, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise _core.Error(f'{role} "{name}": {error}') from None
    return tensors


def _to_port(port: _core.Port) -> Port:
    extents = zip(port.shape, port.sizes, strict=True)
    shape = tuple(extent if extent >= 0 else size for extent, size in extents)
    return Port(port.name, np.dtype(port.dtype), shape)


def _stream_handle(stream: Any) -> int | None:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if handle is None or (isinstance(handle, int) and handle >= 0):
        return handle
    raise _core.Error(f"{stream!r} is not a CUDA stream")
