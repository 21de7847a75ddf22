"""Shows how compiling grows with a model: its time with the nodes, and its memory with the weights.

    python bench/scale.py time
    python bench/scale.py memory

Each figure comes from a process of its own. Times are CPU time, so other work matters little.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import offramp

WIDTH = 16
STACK_BYTES = 256 * 1024
MAX_TIME_RATIO = 15
MAX_MEMORY_RATIO = 2


class Graph:
    """A model from "x", of the shape [N, width], to whatever is made last."""

    def __init__(self, width: int = WIDTH) -> None:
        self.width = width
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / self.width)

    def linear(self, x: str) -> str:
        product = self.add("MatMul", x, self.weight(self.width, self.width))
        return self.add("Add", product, self.weight(self.width))

    def model(self) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", self.width])
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "scale", [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def chain(count: int) -> onnx.ModelProto:
    graph, x = Graph(), "x"
    while len(graph.nodes) < count:
        x = graph.add("Sin", graph.add("Tanh", graph.linear(x)))
    return graph.model()


def wide(count: int) -> onnx.ModelProto:
    graph = Graph()
    graph.add("Concat", *(graph.add("Sin", graph.linear("x")) for _ in range(count // 3)), axis=1)
    return graph.model()


def transformer(count: int) -> onnx.ModelProto:
    graph, x = Graph(), "x"
    split, merged = graph.constant([1, -1, 2, WIDTH // 2]), graph.constant([-1, WIDTH])
    scale, half, one = (graph.constant(np.float32(value)) for value in (2**-0.5, 0.5, 1))

    def heads(x: str, *order: int) -> str:
        return graph.add("Transpose", graph.add("Reshape", graph.linear(x), split), perm=order)

    def norm(x: str, y: str) -> str:
        gain = graph.constant(np.ones(WIDTH, np.float32))
        return graph.add("LayerNormalization", graph.add("Add", x, y), gain)

    while len(graph.nodes) < count:
        scores = graph.add("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1))
        weights = graph.add("Softmax", graph.add("Mul", scores, scale))
        y = graph.add("MatMul", weights, heads(x, 0, 2, 1, 3))
        y = graph.add("Reshape", graph.add("Transpose", y, perm=[0, 2, 1, 3]), merged)
        x = norm(x, graph.linear(y))
        y = graph.linear(x)
        curve = graph.add("Add", graph.add("Erf", graph.add("Mul", y, scale)), one)
        x = norm(x, graph.linear(graph.add("Mul", graph.add("Mul", y, curve), half)))
    return graph.model()


def islands(count: int) -> onnx.ModelProto:
    """With Sin forced to fall back, every other region is one reshape, and not worth keeping."""
    graph, x = Graph(), "x"
    split, merged = graph.constant([-1, 2, WIDTH // 2]), graph.constant([-1, WIDTH])
    while len(graph.nodes) < count:
        x = graph.add("Sin", graph.add("Reshape", graph.add("Sin", x), split))
        x = graph.linear(graph.add("Reshape", graph.add("Softmax", x), merged))
    return graph.model()


FAMILIES = {"chain": chain, "wide": wide, "transformer": transformer, "islands": islands}
RUNS: list[tuple[str, dict[str, Any]]] = [
    ("chain", {"backends": ["onednn"]}),
    ("wide", {"backends": ["onednn"]}),
    ("transformer", {"backends": ["onednn"]}),
    ("transformer", {"target": "sm89"}),
    ("islands", {"target": "sm89", "fallback_ops": ["Sin"]}),
]


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_to_explain(family: str, count: int, options: dict[str, Any], repeats: int) -> float:
    """Import, passes, partition and the report, on a small stack. The least of the repeats."""
    offramp.explain(FAMILIES[family](100), **options)  # Loads the libraries.
    times = []

    def measure(path: Path) -> None:
        for _ in range(repeats):
            start = time.process_time()
            offramp.explain(path, threads=1, **options)
            times.append(time.process_time() - start)

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(FAMILIES[family](count), path := Path(folder) / "model.onnx")
        threading.stack_size(STACK_BYTES)
        thread = threading.Thread(target=measure, args=[path])
        thread.start()
        thread.join()
    return min(times)


def check_time(count: int, repeats: int) -> bool:
    print(f"| Graph | Options | {count:,} nodes | {10 * count:,} nodes | Ratio |")
    print("| --- " * 5 + "|")
    ratios: list[float] = []
    for family, options in RUNS:
        few, many = (
            apart(seconds_to_explain, family, count * n, options, repeats) for n in (1, 10)
        )
        ratios.append(many / few)
        cells = family, json.dumps(options), f"{few:.2f} s", f"{many:.2f} s", f"{ratios[-1]:.1f}"
        print("|", " | ".join(cells), "|", flush=True)
    return max(ratios) <= MAX_TIME_RATIO


# Every weight is transposed by folding, and then merged with two others.
LARGE_WIDTH = 2048
LARGE_LAYERS = 44


def write_onnx(path: Path) -> None:
    graph, x = Graph(LARGE_WIDTH), "x"
    for _ in range(LARGE_LAYERS):
        weights = [graph.weight(LARGE_WIDTH, LARGE_WIDTH) for _ in range(3)]
        x = graph.add("Sum", *(graph.add("Gemm", x, weight, transB=1) for weight in weights))
        with path.with_name("weights").open("ab") as file:
            for weight in graph.weights[-3:]:
                onnx.external_data_helper.set_external_data(weight, "weights", file.tell())
                file.write(weight.raw_data)
                weight.ClearField("raw_data")
    onnx.save(graph.model(), path)


def write_pt2(path: Path) -> None:
    import torch

    class Layer(torch.nn.ModuleList):  # type: ignore[misc]
        def forward(self, x: Any) -> Any:
            return self[0](x) + self[1](x) + self[2](x)

    layers = (
        Layer(torch.nn.Linear(LARGE_WIDTH, LARGE_WIDTH) for _ in range(3))
        for _ in range(LARGE_LAYERS)
    )
    program = torch.export.export(torch.nn.Sequential(*layers), (torch.ones(1, LARGE_WIDTH),))
    torch.export.save(program, path)


def peak_to_compile(path: Path) -> int:
    """The most resident memory of the whole process, mapped files included."""
    program = offramp.compile(path, backends=["onednn"], cache_dir=path.with_name("cache"))
    program.save(path.with_suffix(".ofr"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def check_memory() -> bool:
    print("| Model | Size | Peak | Ratio |\n" + "| --- " * 4 + "|")
    ratios: list[float] = []
    for name, write in (("model.onnx", write_onnx), ("model.pt2", write_pt2)):
        with tempfile.TemporaryDirectory() as folder:
            apart(write, path := Path(folder) / name)
            size = sum(file.stat().st_size for file in path.parent.iterdir())
            peak = apart(peak_to_compile, path)
        ratios.append(peak / size)
        print(
            f"| {name} | {size / 1e9:.2f} GB | {peak / 1e9:.2f} GB | {ratios[-1]:.2f} |", flush=True
        )
    return max(ratios) < MAX_MEMORY_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description="Fails if compiling grows faster than it may.")
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller graphs")
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    holds = check_time(given.nodes, given.repeats) if given.what == "time" else check_memory()
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
