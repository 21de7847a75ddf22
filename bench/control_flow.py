"""Offramp against ONNX Runtime on branches, sequences, optionals and defaults, small and large.

    python bench/control_flow.py [--widths 64 2048] [--rows 32] [--options '{}']

Both take and give NumPy arrays, and each uses the GPU if it can. A time is the median of its calls.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

import offramp

TOLERANCE = 1e-4

# W stands for the width, and `w` is a square matrix of it.
MODELS = {
    "squeezing branch": """(float[N,W,T] deep) => (y) {
        length = Shape<start=2>(deep)
        one = Constant<value_ints=[1]>()
        last = Constant<value_ints=[2]>()
        is_one = Equal(length, one)
        x = If<then_branch = t () => (p) { p = Squeeze(deep, last) },
               else_branch = f () => (q) { q = Identity(deep) }>(is_one)
        y = Gemm(x, w)
    }""",
    "loop that appends": """(float[N,W] x) => (y) {
        rows = SplitToSequence(x)
        count = SequenceLength(rows)
        empty = SequenceEmpty()
        all = Loop<body = b (int64 i, bool c, seq(float[1,W]) s) => (go, t) {
            go = Identity(c)
            row = SequenceAt(rows, i)
            product = MatMul(row, w)
            t = SequenceInsert(s, product)
        }>(count, "", empty)
        y = ConcatFromSequence<axis=0>(all)
    }""",
    "map over a list": """(seq(float[?,W]) tensors) => (y) {
        all = SequenceMap<body = b (float[?,W] x) => (float[] p) { p = MatMul(x, w) }>(tensors)
        y = ConcatFromSequence<axis=0>(all)
    }""",
    "optional, left out": """(float[N,W] x, optional(float[W]) absent) => (y) {
        product = MatMul(x, w)
        has = OptionalHasElement(absent)
        y = If<then_branch = t () => (p) { b = OptionalGetElement(absent) p = Add(product, b) },
               else_branch = f () => (q) { q = Identity(product) }>(has)
    }""",
    "default, left out": "(float[N,W] x, float[W,W] w) => (y) { y = MatMul(x, w) }",
}


def milliseconds(call: Callable[[], Any], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare(name: str, width: int, arguments: argparse.Namespace) -> list[float]:
    random = np.random.default_rng(0)
    text = MODELS[name].replace("W", str(width))
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> bench {text}')
    weights = random.standard_normal((width, width), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    x = random.standard_normal((arguments.rows, width), np.float32)
    known = {"x": x, "deep": x[..., None], "tensors": [x[: row + 1] for row in range(len(x))]}
    inputs = {port.name: known[port.name] for port in model.graph.input if port.name in known}

    program = offramp.compile(model, **json.loads(arguments.options))
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    available = [x for x in providers if x in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=available)
    calls: list[Callable[[], Any]] = [
        lambda: program.run(inputs)["y"],
        lambda: session.run(["y"], inputs)[0],
    ]
    got, expected = (call() for call in calls)
    if not np.abs(got - expected).max() <= TOLERANCE * np.abs(expected).max():
        raise SystemExit(f"{name} differs from ONNX Runtime")
    return [milliseconds(call, arguments.calls) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 2048])
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--options", default="{}", help="for offramp.compile, as JSON")
    arguments = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__} on the {onnxruntime.get_device()}\n")
    print("| Model | Width | Offramp, ms | ONNX Runtime, ms |\n| --- | ---: | ---: | ---: |")
    for name in MODELS:
        for width in arguments.widths:
            ours, theirs = compare(name, width, arguments)
            print(f"| {name} | {width} | {ours:.3f} | {theirs:.3f} |", flush=True)


if __name__ == "__main__":
    main()
