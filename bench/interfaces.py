"""The ways in which a user calls a model, each timed on the host in a process of its own."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch._inductor.config

import offramp
from networks import NETWORKS
from worker import Worker

Shape = tuple[int, ...]
Call = Callable[[Any], Any]


class Latency(NamedTuple):
    """The milliseconds from a call until its result is there, and until it returns."""

    whole: float
    on_host: float


class _Bound:
    """A context, which binds an input and a new output whenever it is given another input."""

    def __init__(self, program: offramp.Program) -> None:
        self._context = program.context(stream=torch.cuda.current_stream())
        (self._input,), (self._output,) = program.inputs, program.outputs
        self._x = self._y = None

    def __call__(self, x: Any) -> Any:
        if x is not self._x:
            sizes = dict(zip(self._input.shape, x.shape, strict=True))
            shape = [sizes.get(extent, extent) for extent in self._output.shape]
            self._x, self._y = x, x.new_empty(shape, dtype=torch.float16)
            self._context.bind({self._input.name: x}, {self._output.name: self._y})
        self._context.run()
        return self._y


# These take a program that was loaded from a file.
OF_PROGRAMS: dict[str, Callable[[offramp.Program], Call]] = {
    "program": lambda program: program,
    "bound": _Bound,
}

# These take a module, and `dynamic` as `torch.compile` does.
OF_MODULES: dict[str, Callable[..., Call]] = {
    "torch.compile": partial(torch.compile, backend="offramp"),
    "eager": lambda module, dynamic: module,
    "inductor": torch.compile,
    "reduce-overhead": partial(torch.compile, mode="reduce-overhead"),
}


@dataclass(frozen=True)
class Entry:
    """One network through one interface, in fp16. A module's images may be channels-last."""

    network: str
    interface: str
    freezing: bool = False
    channels_last: bool = True


class Session:
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._network = NETWORKS[entry.network]
        self._is_of_tokens = not self._network.draw_input(1).is_floating_point()
        is_last = entry.channels_last and entry.interface in OF_MODULES
        self._layout = torch.channels_last if is_last else torch.contiguous_format
        self._inputs: list[Any] = []
        torch.set_grad_enabled(False)
        torch._inductor.config.freezing = entry.freezing

    def prepare(self, examples: list[Shape], dynamic: bool) -> None:
        """An interface of modules compiles now, by a call at each of the examples."""
        self._module = self._network.module(torch.float16, "cuda").to(memory_format=self._layout)
        if self._entry.interface in OF_MODULES:
            self._call = OF_MODULES[self._entry.interface](self._module, dynamic=dynamic)
            for shape in examples:
                self._call(self._draw(shape))
        torch.cuda.synchronize()

    def draw(self, shapes: list[Shape]) -> None:
        """Makes the inputs of the methods below."""
        self._inputs.clear()
        torch.cuda.empty_cache()
        self._inputs = [self._draw(shape) for shape in shapes]
        torch.cuda.synchronize()

    def load(self, path: Path) -> None:
        if self._entry.interface in OF_PROGRAMS:
            self._call = OF_PROGRAMS[self._entry.interface](offramp.load(path))

    def first_pass(self) -> list[Latency]:
        """One call for each input."""
        return [self._latency(x) for x in self._inputs]

    def steady(self, repeats: int) -> list[list[float]]:
        """For each input, the milliseconds of calls that follow another call on it."""
        return [[self._latency(x).whole for _ in range(1 + repeats)][1:] for x in self._inputs]

    def in_a_row(self, count: int) -> tuple[float, float]:
        """The milliseconds for each of some calls with no wait between, and the host's share."""
        call, x = self._call, self._inputs[0]
        start = time.perf_counter()
        for _ in range(count):
            call(x)
        queued = time.perf_counter()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3 / count, (queued - start) * 1e3 / count

    def error(self) -> float:
        """The largest difference from eager PyTorch's results, over their largest magnitude."""
        pairs = ((self._call(x).float(), self._module(x).float()) for x in self._inputs)
        return float(torch.stack([(y - z).abs().max() / z.abs().max() for y, z in pairs]).max())

    def _draw(self, shape: Shape) -> Any:
        if self._is_of_tokens:
            return torch.randint(30000, shape, device="cuda")
        x = torch.randn(shape, dtype=torch.float16, device="cuda")
        return x.contiguous(memory_format=self._layout)

    def _latency(self, x: Any) -> Latency:
        wait = torch.cuda.current_stream().synchronize
        start = time.perf_counter()
        self._call(x)
        queued = time.perf_counter()
        wait()
        return Latency((time.perf_counter() - start) * 1e3, (queued - start) * 1e3)


@contextmanager
def sessions(entries: Iterable[Entry], scratch: Path) -> Iterator[dict[Entry, Worker]]:
    with ExitStack() as stack:
        workers = {}
        for entry in entries:
            workers[entry] = Worker(partial(Session, entry), Path(tempfile.mkdtemp(dir=scratch)))
            stack.callback(workers[entry].stop)
        yield workers


def build(source: Path, program: Path, options: Mapping[str, Any]) -> None:
    start = time.perf_counter()
    compiled = offramp.compile(source, no_cache=True, **options)
    compiled.save(program)
    backends = sorted({region["backend"] for region in compiled.report.to_dict()["regions"]})
    seconds = time.perf_counter() - start
    print(f"{program.name} is on {', '.join(backends)}, after {seconds:.0f} s", file=sys.stderr)


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
