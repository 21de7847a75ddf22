"""Times a call through ONNX Runtime's provider beside `program.run`, on the GPU if there is one.

The models are tiny, so that the difference is what ONNX Runtime and the provider add.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx.parser

import offramp


def model_of(tensors: int) -> onnx.ModelProto:
    """It has that many inputs, and as many outputs."""
    inputs = ", ".join(f"float[N,64] x{n}" for n in range(tensors))
    outputs = ", ".join(f"float[N,64] y{n}" for n in range(tensors))
    nodes = " ".join(f"a{n} = MatMul(x{n}, w) y{n} = Relu(a{n})" for n in range(tensors))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 20]> m ({inputs}) => ({outputs}) {{ {nodes} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype="f"), "w"))
    return model


def microseconds(call: Callable[[], object], calls: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(calls):
        call()
    return (clock() - start) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="in each of 11 rounds")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    clock = time.thread_time if arguments.cpu_time else time.perf_counter

    print("| Inputs and outputs | `program.run` | `session.run` | Added |\n" + "| --- " * 4 + "|")
    for tensors in (1, 3, 8):
        model = model_of(tensors)
        feed = {x.name: np.ones((1, 64), np.float32) for x in model.graph.input}
        program = offramp.compile(model, threads=1)
        session = offramp.onnxruntime.session(model, threads=1, require_full=True)
        calls = partial(program.run, feed), partial(session.run, None, feed)
        rounds = [[microseconds(x, arguments.calls, clock) for x in calls] for _ in range(11)]
        own, through = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {tensors} of each | {own:.1f} µs | {through:.1f} µs | {through - own:.1f} µs |")


if __name__ == "__main__":
    main()
