"""How long complex arithmetic, Fourier transforms, linear algebra and sparse products take.

    python bench/mathematics.py [--cases stft solve] [--sizes small large] [--options '{}']

Each case runs on the GPU if there is one, beside eager PyTorch. A time is that of one call among
many that are queued, so it includes whatever the host does or waits for.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, linalg

import offramp

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECONDS = 0.3


class Case(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, function: Callable[..., Any], x: Tensor, table: Tensor | None = None
    ) -> None:
        super().__init__()
        self.function, self.example = function, x.to(DEVICE)
        self.register_buffer("table", None if table is None else table.to(DEVICE))

    def forward(self, x: Tensor) -> Any:
        return self.function(x) if self.table is None else self.function(x, self.table)


def rotary(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).type_as(x)


def spectrogram(x: Tensor, window: Tensor) -> Tensor:
    return torch.stft(x, 400, 160, window=window, return_complex=True).abs()


def filtered(x: Tensor, response: Tensor) -> Tensor:
    return torch.fft.irfft(torch.fft.rfft(x) * response)


def numbers(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64)


def positive(count: int, order: int) -> Tensor:
    x = torch.randn(count, order, order)
    return x @ x.mT + torch.eye(order)


def graph(nodes: int) -> Tensor:
    edges = torch.randint(nodes, (2, 8 * nodes))
    return torch.sparse_coo_tensor(edges, torch.rand(8 * nodes), (nodes, nodes)).to_sparse_csr()


# Each takes a factor, which is 1 at the small size.
CASES: dict[str, Callable[[int], Case]] = {
    "rotary": lambda n: Case(rotary, torch.randn(n, 64, 32, 128).half(), numbers(64, 1, 64)),
    "stft": lambda n: Case(spectrogram, torch.randn(n, 160_000), torch.hann_window(400)),
    "fft": lambda n: Case(torch.fft.fft, numbers(64 * n, 1024)),
    "fft2": lambda n: Case(torch.fft.rfft2, torch.randn(4 * n, 128, 128)),
    "long_fft": lambda n: Case(filtered, torch.randn(n, 65_536), numbers(32_769)),
    "solve": lambda n: Case(linalg.solve, positive(1024 * n, 3), torch.randn(3, 2)),
    "inv": lambda n: Case(linalg.inv, positive(8 * n, 32)),
    "cholesky": lambda n: Case(linalg.cholesky, positive(8 * n, 32)),
    "qr": lambda n: Case(linalg.qr, positive(8 * n, 16)),
    "svd": lambda n: Case(linalg.svd, positive(256 * n, 3)),
    "eigh": lambda n: Case(linalg.eigh, positive(4 * n, 16)),
    "sparse": lambda n: Case(lambda x, a: a @ x, torch.randn(2048 * n, 64), graph(2048 * n)),
}
SIZES = {"small": 1, "large": 64}


def microseconds(function: Callable[[Tensor], Any], x: Tensor) -> float:
    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(x)
        torch.get_device_module(DEVICE).synchronize()
        return (time.perf_counter() - start) / calls

    seconds(5)
    return seconds(int(SECONDS / seconds(3)) + 1) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--options", type=json.loads, default={})
    arguments = parser.parse_args()
    print("| Case | Input | Eager, us | Offramp, us |\n| --- | --- | --- | --- |")
    for name in arguments.cases:
        for size in arguments.sizes:
            case = CASES[name](SIZES[size])
            x = case.example
            program = offramp.compile(case, example_inputs=(x,), **arguments.options)
            times = " | ".join(f"{microseconds(each, x):.0f}" for each in (case, program))
            print(f"| {name} | {list(x.shape)} | {times} |", flush=True)


if __name__ == "__main__":
    main()
