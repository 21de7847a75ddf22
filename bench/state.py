"""How long a step takes that writes one row of a state and reads it back, by the state's size.

    python bench/state.py [--megabytes 1 1024] [--writes index_copy scatter] [--options '{}']

It runs on the GPU if there is one, unless the options name only back ends of the CPU. Offramp's
buffers are bound. The peer is eager PyTorch on the same device. A time is the median of rounds of
calls, with the sizes taking turns.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import offramp

WIDTH = 1024  # Of a row, in float32.
CALLS = 200
ROUNDS = 15


def index_copy(state: Tensor, at: Tensor, row: Tensor) -> Tensor:
    return state.index_copy_(0, at, row)[at]


def index_put(state: Tensor, at: Tensor, row: Tensor) -> Tensor:
    state[at] = row
    return state[at]


def slice_assignment(state: Tensor, _at: Tensor, row: Tensor) -> Tensor:
    state[5:6] = row
    return state[5:6]


def scatter(state: Tensor, at: Tensor, row: Tensor) -> Tensor:
    return state.scatter_(0, at[:, None].expand_as(row), row)[at]


def add_to_row(state: Tensor, at: Tensor, row: Tensor) -> Tensor:
    state[at] += row
    return state[at]


def through_view(state: Tensor, at: Tensor, row: Tensor) -> Tensor:
    layer = state.view(2, -1, WIDTH)[1]
    return layer.index_copy_(0, at, row)[at]


Write = Callable[[Tensor, Tensor, Tensor], Tensor]
WRITES: dict[str, Write] = {
    write.__name__: write
    for write in (index_copy, index_put, slice_assignment, scatter, add_to_row, through_view)
}


class Step(torch.nn.Module):  # type: ignore[misc]
    state: Tensor

    def __init__(self, write: Write, megabytes: int, device: str) -> None:
        super().__init__()
        self.write = write
        self.register_buffer("state", torch.zeros(megabytes << 8, WIDTH, device=device))

    def forward(self, at: Tensor, x: Tensor) -> Tensor:
        return self.write(self.state, at, x.tanh()) * 2


def bytes_in_use(device: str) -> int:
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        return int(total - free)
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * 4096


class Case:
    def __init__(self, write: Write, megabytes: int, device: str, options: dict[str, Any]) -> None:
        module = Step(write, megabytes, device)
        inputs = {"at": torch.tensor([7], device=device), "x": torch.ones(1, WIDTH, device=device)}
        program = offramp.compile(module, example_inputs=tuple(inputs.values()), **options)
        self.backends = "+".join(
            region["backend"] for region in program.report.to_dict()["regions"]
        )

        # The first context takes over memory that the program has already.
        program.context()
        before = bytes_in_use(device)
        context = program.context(torch.cuda.current_stream() if device == "cuda" else None)
        outputs = context.run(inputs)
        self.copies = (bytes_in_use(device) - before) / module.state.nbytes
        self.is_large = megabytes >= 64  # Allocators hand out less than that from what they hold.
        torch.testing.assert_close(*outputs.values(), module(**inputs), rtol=1e-2, atol=0)
        context.bind(inputs, outputs)
        self.calls: list[Callable[[], object]] = [context.run, lambda: module(**inputs)]
        self.rounds: list[list[float]] = [[], []]
        self.wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None

    def time_a_round(self) -> None:
        for call, rounds in zip(self.calls, self.rounds, strict=True):
            self.wait()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            self.wait()
            rounds.append((time.perf_counter() - start) / CALLS * 1e6)

    def cells(self) -> list[str]:
        times = [f"{statistics.median(rounds):.1f}" for rounds in self.rounds]
        return [self.backends, *times, f"{self.copies:.2f}" if self.is_large else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[1, 1024])
    parser.add_argument("--writes", nargs="+", choices=list(WRITES), default=list(WRITES))
    parser.add_argument("--options", type=json.loads, default={}, help="of compile, as JSON")
    arguments = parser.parse_args()
    is_for_gpu = {"tensorrt", "cuda"} & set(arguments.options.get("backends", ["cuda"]))
    device = "cuda" if is_for_gpu and torch.cuda.is_available() else "cpu"

    titles = ["write", "MB", "regions", "Offramp, µs", "eager, µs", "a context / the state"]
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    for name in arguments.writes:
        cases = {
            megabytes: Case(WRITES[name], megabytes, device, arguments.options)
            for megabytes in arguments.megabytes
        }
        for _ in range(ROUNDS):
            for case in cases.values():
                case.time_a_round()
        for megabytes, case in cases.items():
            print("|", " | ".join([name, str(megabytes), *case.cells()]), "|", flush=True)
        cases.clear()


if __name__ == "__main__":
    main()
