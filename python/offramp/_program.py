"""Compiled programs, and the contexts that run them."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches NumPy the names of bfloat16 and the narrower types.
import numpy as np

from offramp import _core, _refit
from offramp._calling import Origin, convention_of, with_sequences
from offramp._report import Report
from offramp._sequences import Argument, SequenceCaller
from offramp._state import State, row_numbers

_IN_USE = "another thread is using this context; give each thread its own"


@dataclass(frozen=True)
class Port:
    """An input or an output. An extent that varies is an expression, such as "batch"."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    is_sequence: bool = False  # It is a list, and `shape` is that of its tensors.
    is_optional: bool = False  # It may be None, and an input may be left out.


class Program:
    """A compiled model, from `compile` or `load`. Any number of threads may use it at once."""

    def __init__(
        self, model: _core.Model, origin: Origin | None = None, *, tensors_only: bool = False
    ) -> None:
        self._model = model
        convention, self._memory = convention_of(model, origin)
        caller = _core.Caller(model, convention, self._memory)
        self._caller = caller if tensors_only else with_sequences(caller, model)

    @property
    def inputs(self) -> list[Port]:
        if isinstance(self._caller, SequenceCaller):
            return _ports_of(self._caller.inputs.values(), self._model.inputs())
        return [_to_port(port) for port in self._model.inputs()]

    @property
    def outputs(self) -> list[Port]:
        if isinstance(self._caller, SequenceCaller):
            return _ports_of(self._caller.outputs, self._model.outputs())
        return [_to_port(port) for port in self._model.outputs()]

    @property
    def report(self) -> Report:
        """Where the nodes really went."""
        return Report(self._model.report())

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns fresh outputs by name, in the model's order.

        NumPy arrays give NumPy arrays. Tensors of another DLPack library give that library's, on
        the GPU if any input is. PyTorch's GPU tensors are computed on its current stream.
        """
        return self._caller.run(inputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes and returns what a PyTorch model does, however nested. For another model, takes
        the inputs in order or by name, and returns the output, or a tuple of several."""
        return self._caller.call(args, kwargs)

    def wait(self) -> None:
        """Waits for this thread's calls on GPU tensors. If the data of one had a fault, such as an
        index out of range, this raises, as the thread's next call otherwise would."""
        self._model.wait()

    def context(self, stream: Any = None) -> "Context":
        """A context for one thread.

        `stream` is a CUDA stream: PyTorch's, CuPy's, or its handle as an int. With one, calls whose
        results stay on the GPU return once the work is queued. Without, once it is done.
        """
        return Context(self._model.create_executor(_stream_handle(stream)), self._caller)

    def refit(self, weights: Any) -> None:
        """Replaces weights of a program that was compiled with `refittable=True`.

        It takes some or all of them by name, as in a state dict; the path of safetensors, their
        sharded index or an `.npz`; or a model of the same structure. Calls under way finish on the
        old weights, and if this fails, nothing has changed.
        """
        named = _refit.named_weights(weights)
        if named is None:
            _refit.read_model(weights, self._model.refit_from)
        else:
            self._model.refit(_core.convert_named("weight", named, _refit.to_tensor))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an `.ofr` file. An existing file is replaced only once the new one is whole."""
        self._model.save(path)

    def export_plan(self, path: str | os.PathLike[str]) -> None:
        """Writes the bare TensorRT plan of a program that is one engine, as with `require_full`."""
        self._model.export_plan(path)


class Context:
    """The memory, stream and state of one caller. `Program.context` makes one."""

    def __init__(self, executor: _core.Executor, caller: _core.Caller | SequenceCaller) -> None:
        self._executor = executor
        self._caller = caller
        self._lock = threading.Lock()
        self._bound_outputs: dict[str, Any] = {}

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As `Program.run`. With no inputs it runs on the bound buffers, and returns those."""
        # Not through `_exclusive`, which would cost more than all the rest of a bound call.
        if not self._lock.acquire(False):
            raise _core.Error(_IN_USE)
        try:
            if inputs is not None:
                return self._caller.run(inputs, self._executor)
            self._executor.run_bound()
            return self._bound_outputs.copy()
        finally:
            self._lock.release()

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Fixes the contiguous buffers that `run()` reads and writes, so it need not copy them."""
        with self._exclusive():
            self._caller.bind(inputs, outputs, self._executor)
            self._bound_outputs = dict(outputs)

    def wait(self) -> None:
        """As `Program.wait`, for this context's calls."""
        with self._exclusive():
            self._executor.wait()

    @property
    def state(self) -> State:
        """The model's state by name, to read and to assign to."""
        return State(self._executor, self._exclusive)

    def reset(self, rows: Iterable[int] | None = None, names: Iterable[str] = ()) -> None:
        """Returns the model's state to its initial values.

        With `rows`, only those places on the first axis are reset, such as one sequence of a batch.
        That is done in the states of those `names`, or else in all that have more than one element.
        """
        named = [names] if isinstance(names, str) else [str(name) for name in names]
        if rows is None and named:
            raise _core.Error("names choose the states whose rows are reset, so they need rows")
        with self._exclusive():
            if rows is None:
                self._executor.reset()
            else:
                self._executor.reset_rows(row_numbers(rows), named)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise _core.Error(_IN_USE)
        try:
            yield
        finally:
            self._lock.release()


def _to_port(port: _core.Port) -> Port:
    extents = zip(port.shape, port.sizes, strict=True)
    shape = tuple(extent if extent >= 0 else size for extent, size in extents)
    return Port(port.name, np.dtype(port.dtype), shape)


def _ports_of(arguments: Iterable[Argument], tensors: Iterable[_core.Port]) -> list[Port]:
    by_name = {port.name: _to_port(port) for port in tensors}
    ports = []
    for x in arguments:
        tensor = by_name[x.port]
        sizes = tuple(int(size) if size.isdecimal() else size for size in x.sizes)
        shape = sizes if x.is_packed else tensor.shape
        ports.append(Port(x.name, tensor.dtype, shape, x.is_sequence, x.is_optional))
    return ports


def _stream_handle(stream: Any) -> int | None:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if handle is None or (isinstance(handle, int) and handle >= 0):
        return handle
    raise _core.Error(f"{stream!r} is not a CUDA stream")
