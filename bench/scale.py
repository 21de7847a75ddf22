"""Shows how compiling grows with a model: its time with the nodes, and its memory with the weights.

    python bench/scale.py time
    python bench/scale.py memory

Each figure comes from a process of its own. Times are CPU time, so other work matters little.
"""

import argparse
import itertools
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
MAX_TIME_RATIO = 12
MAX_MEMORY_RATIO = 2


class Graph:
    """A model from "x" and any further inputs, each [rows, width], to whatever is made last."""

    def __init__(self, width: int = WIDTH) -> None:
        self.width = width
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.inputs = {"x": "N"}
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def input(self, rows: str) -> str:
        self.inputs[name := f"x{len(self.inputs)}"] = rows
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
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, self.width])
            for name, rows in self.inputs.items()
        ]
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "scale", inputs, [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def elementwise(count: int) -> onnx.ModelProto:
    graph, x = Graph(), "x"
    while len(graph.nodes) < count:
        x = graph.add("Add", graph.add("Tanh", graph.add("Mul", graph.add("Relu", x), x)), "x")
    return graph.model()


def inputs(count: int) -> onnx.ModelProto:
    """Each input has a size of its own, which the sums show to be the first one's."""
    graph, x = Graph(), "x"
    while len(graph.nodes) < count:
        x = graph.add("Add", graph.linear(x), graph.input(f"N{len(graph.inputs)}"))
    return graph.model()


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


FAMILIES = {
    family.__name__: family for family in (elementwise, inputs, chain, wide, transformer, islands)
}
TARGETS: dict[str, dict[str, Any]] = {
    "CPU": {"backends": ["onednn"]},
    "sm90": {"target": "sm90", "backends": ["cuda"]},
}
COMMANDS: dict[str, Callable[..., Any]] = {"explain": offramp.explain, "compile": offramp.compile}


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_to(command: str, small: Path, path: Path, options: dict[str, Any]) -> float:
    """From the file to the report or the program, on a small stack and with an empty cache."""
    times = []

    def measure(model: Path) -> None:
        with tempfile.TemporaryDirectory() as cache:
            start = time.process_time()
            COMMANDS[command](model, threads=1, cache_dir=cache, **options)
            times.append(time.process_time() - start)

    threading.stack_size(STACK_BYTES)
    for model in (small, path):  # The first loads the libraries.
        thread = threading.Thread(target=measure, args=[model])
        thread.start()
        thread.join()
    return times[1]


def check_time(given: argparse.Namespace) -> bool:
    counts = 100, given.nodes, 10 * given.nodes
    print(f"| Graph | Command | Target | {counts[1]:,} nodes | {counts[2]:,} nodes | Ratio |")
    print("| --- " * 6 + "|")
    ratios: list[float] = []
    for family in given.graphs:
        with tempfile.TemporaryDirectory() as folder:
            small, *paths = (Path(folder) / f"{count}.onnx" for count in counts)
            for count, path in zip(counts, (small, *paths), strict=True):
                onnx.save(FAMILIES[family](count), path)
            for command, target in itertools.product(given.commands, given.targets):
                options = TARGETS[target] | {"fallback_ops": ["Sin"] * (family == "islands")}
                few, many = (
                    min(
                        apart(seconds_to, command, small, path, options)
                        for _ in range(given.repeats)
                    )
                    for path in paths
                )
                ratios.append(many / few)
                cells = (
                    family,
                    command,
                    target,
                    f"{few:.3f} s",
                    f"{many:.2f} s",
                    f"{ratios[-1]:.1f}",
                )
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
    for name, choices in (("graphs", FAMILIES), ("commands", COMMANDS), ("targets", TARGETS)):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    given = parser.parse_args()
    holds = check_time(given) if given.what == "time" else check_memory()
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
