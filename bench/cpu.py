"""Offramp against ONNX Runtime on the CPU, with the same threads in the same run.

    python bench/cpu.py [--threads 2] [--batch 1] [--networks resnet50 minilm:int4] [--folder DIR]

The two take turns. The idle threads of both spin for a while, so each turn begins with a pause and
a call that is not timed. A time is the median over all turns.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import offramp
from cpu_models import Feeds, model_file

NETWORKS = [
    "resnet50",
    "mobilenet-v3",
    "convnext",
    "vit-b16",
    "ssdlite",
    "lraspp",
    "small-upscaler",
    "line-reader",
    "minilm",
    "whisper-tiny-encoder",
    "voice-detector",
    "denoiser",
    "keyword-spotter",
    "minilm:dynamic",
    "minilm:int4",
    "resnet50:static",
    "mobilenet-v2:static",
]
TOLERANCE = 1e-4
PAUSE = 0.3


def session_for(path: Path, threads: int) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def contenders(path: Path, feeds: Feeds, threads: int) -> list[Callable[[], Any]]:
    program = offramp.compile(path, backends=["onednn"], threads=threads)
    session = session_for(path, threads)
    return [lambda: program.run(feeds)["y"], lambda: session.run(None, feeds)[0]]


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="of timed calls in a turn")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time, for one thread on a busy machine"
    )


def milliseconds(calls: Sequence[Callable[[], Any]], arguments: argparse.Namespace) -> list[float]:
    clock = time.thread_time if arguments.cpu_time else time.perf_counter
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(arguments.turns):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(PAUSE)
            call()
            end = clock() + arguments.seconds
            while (start := clock()) < end:
                call()
                taken.append(clock() - start)
    return [1000 * statistics.median(taken) for taken in times]


def relative_error(got: Any, expected: Any) -> float:
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def checked_error(name: str, got: Any, theirs: Any, arguments: argparse.Namespace) -> float:
    """Against ONNX Runtime in float32.

    One code that rounds the other way changes all that follows it, so two quantized results are
    not compared with each other. Ours may be at most twice as far from float32 as theirs.
    """
    path, feeds = model_file(name.partition(":")[0], arguments.batch, arguments.folder)
    expected = session_for(path, arguments.threads).run(["y"], feeds)[0]
    error = relative_error(got, expected)
    if not error <= max(TOLERANCE, 2 * relative_error(theirs, expected)):
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e}")
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=NETWORKS)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="keeps the models")
    add_timing_arguments(parser)
    arguments = parser.parse_args()
    if arguments.cpu_time and arguments.threads != 1:
        parser.error("--cpu-time needs --threads 1")

    print(f"ONNX Runtime {onnxruntime.__version__}, ", end="")
    print(f"batch {arguments.batch}, threads {arguments.threads}\n")
    print("| Network | Offramp, ms | ONNX Runtime, ms | Ratio | Error against float32 |")
    print("| --- | ---: | ---: | ---: | ---: |")
    ratios = []
    for name in arguments.networks:
        calls = contenders(*model_file(name, arguments.batch, arguments.folder), arguments.threads)
        error = checked_error(name, calls[0](), calls[1](), arguments)
        ours, theirs = milliseconds(calls, arguments)
        ratios.append(ours / theirs)
        print(
            f"| {name} | {ours:.3g} | {theirs:.3g} | {ratios[-1]:.2f} | {error:.0e} |", flush=True
        )
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
