"""Times the cuda back end's own attention and products in bf16, beside cuDNN's and cuBLAS's.

Each program is compiled for a range of sizes and timed away from its usual ones, where it calls no
library. The libraries run through PyTorch, in a CUDA graph. The two take turns, and rest between.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import offramp

ROUNDS = 7
WIDTH = 2048  # Of all the heads together.
MOST_LAYERS = 4  # Each has operands of its own, and they run one after the other.
ENOUGH_WEIGHTS = 50_000_000  # In all the layers, to outgrow the L2 cache.

# Columns, depth, and whether a residual is added.
PRODUCTS = {
    "bert": [(768, 768, True), (768, 3072, True)],
    "1b": [(3072, 2048, False), (2048, 2048, True), (16384, 2048, False), (2048, 8192, True)],
    "8b": [(6144, 4096, False), (4096, 4096, True), (28672, 4096, False), (4096, 14336, True)],
}
ROWS = {"bert": [200, 1024, 4096, 12_000, 30_000]} | dict.fromkeys(
    ["1b", "8b"], (128, 512, 2048, 4096)
)


@dataclass
class Case:
    name: str
    flops: float
    ours: Callable[[], object]
    theirs: Callable[[], object]
    layers: int = 1


@dataclass
class Subject:
    exported: Any
    cases: Callable[[offramp.Program], Iterator[Case]]
    shapes: dict[str, Any] = field(default_factory=dict)

    def compile(self) -> offramp.Program:
        return offramp.compile(self.exported, backends=["cuda"], shapes=self.shapes, no_cache=True)


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = x.permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return y.transpose(1, 2)


class Products(nn.Module):  # type: ignore[misc]
    def __init__(self, columns: int, depth: int, adds: bool, bias: bool) -> None:
        super().__init__()
        settings = {"bias": bias, "device": "cuda", "dtype": torch.bfloat16}
        count = min(-(-ENOUGH_WEIGHTS // (columns * depth)), MOST_LAYERS)
        self.layers = nn.ModuleList(nn.Linear(depth, columns, **settings) for _ in range(count))
        self.adds = adds

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        operands = zip(self.layers, inputs[::2], inputs[1::2], strict=True)
        return [layer(x) + y if self.adds else layer(x) for layer, x, y in operands]

    def in_place(self, *inputs: torch.Tensor) -> None:
        """One call of cuBLAS each. PyTorch has none with both a bias and a residual."""
        for layer, x, y in zip(self.layers, inputs[::2], inputs[1::2], strict=True):
            y.addmm_(x, layer.weight.T, beta=int(self.adds))


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def export(module: nn.Module, examples: list[torch.Tensor], most: int) -> Any:
    size = torch.export.Dim("size", max=most)
    shapes = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: size}
    return torch.export.export(module, tuple(examples), dynamic_shapes=shapes)


def bound(program: offramp.Program, tensors: list[torch.Tensor]) -> Callable[[], object]:
    context = program.context(stream=torch.cuda.current_stream())
    inputs = {port.name: x for port, x in zip(program.inputs, tensors, strict=True)}
    context.bind(inputs, {name: y.clone() for name, y in context.run(inputs).items()})
    return context.run


def captured(function: Callable[..., object], tensors: list[torch.Tensor]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        function(*tensors)
        with torch.cuda.graph(graph):
            function(*tensors)
    replay: Callable[[], object] = graph.replay
    return replay


def attention(depth: int, causal: bool, tokens: int = 4096, batch: int = 4) -> Subject:
    x = normal(batch, tokens, 3, WIDTH // depth, depth)
    module = Attention(causal)

    def cases(program: offramp.Program) -> Iterator[Case]:
        name = f"{'Causal attention' if causal else 'Attention'}, depth {depth}"
        flops = (2 if causal else 4) * batch * tokens**2 * WIDTH
        yield Case(name, flops, bound(program, [x]), captured(module, [x]))

    return Subject(export(module, [x[:2].clone()], batch), cases)


def products(columns: int, depth: int, adds: bool, model: str) -> Subject:
    module = Products(columns, depth, adds, bias=model == "bert")

    def operands(rows: int) -> list[torch.Tensor]:
        return [normal(rows, width) for _ in module.layers for width in (depth, columns)]

    def cases(program: offramp.Program) -> Iterator[Case]:
        for rows in ROWS[model]:
            tensors = operands(rows)
            ours, theirs = bound(program, tensors), captured(module.in_place, tensors)
            name = f"{rows} rows, {columns} columns, depth {depth}"
            yield Case(name, 2 * rows * columns * depth, ours, theirs, len(module.layers))

    least, usual, most = 64, 100, max(ROWS[model])
    shapes = {"inputs_0": tuple([rows, depth] for rows in (least, usual, most))}
    return Subject(export(module, operands(usual), most), cases, shapes)


def microseconds(call: Callable[[], object]) -> float:
    """The first call keeps the GPU busy while the second is queued."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    call()
    end.record()
    end.synchronize()
    milliseconds: float = start.elapsed_time(end)
    time.sleep(milliseconds / 500)
    return milliseconds * 1000


def row(case: Case) -> str:
    rounds = [(microseconds(case.ours), microseconds(case.theirs)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) / case.layers for times in zip(*rounds, strict=True))
    figures = f"{theirs:.1f} | {ours:.1f} | {ours / theirs:.2f} | {case.flops / ours / 1e6:.0f}"
    return f"| {case.name} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depths", nargs="*", type=int, default=[64, 128, 256])
    parser.add_argument("--products", nargs="*", choices=PRODUCTS, default=list(PRODUCTS))
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Kernel | Library, µs | Offramp, µs | / library | TFLOP/s |")
    print("| --- " * 5 + "|")
    subjects = [attention(depth, causal) for depth in arguments.depths for causal in (False, True)]
    for model in arguments.products:
        subjects += [products(*sizes, model) for sizes in PRODUCTS[model]]
    with ThreadPoolExecutor() as pool:
        programs = list(pool.map(Subject.compile, subjects))
    for subject, program in zip(subjects, programs, strict=True):
        for case in subject.cases(program):
            print(row(case), flush=True)


if __name__ == "__main__":
    main()
