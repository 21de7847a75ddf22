"""How long a new process takes from the call to `load`, or to a cached `compile`, to a result.

    python bench/startup.py [--networks resnet50 bert-base] [--options '{"backends": ["cuda"]}']

The files are in the system's page cache, as they are when a server restarts. Starting CUDA and
importing Offramp come before that call, and are timed apart.
"""

import argparse
import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

COLUMNS = ["CUDA", "import", "open", "first call", "to result", "second call"]


def start_cuda() -> None:
    """Loads the driver and makes the GPU's primary context, as any program that uses it must."""
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


def measure(way: str, model: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Runs in a process that has done nothing yet."""
    x = np.load(model.with_suffix(".npy"))
    saved, expected = model.with_suffix(".ofr"), model.with_suffix(".expected.npy")
    before = time.perf_counter()
    start_cuda()
    start = time.perf_counter()
    import offramp

    imported = time.perf_counter()
    program = offramp.load(saved) if way == "load" else offramp.compile(model, **options)
    opened = time.perf_counter()
    y = program(x)
    answered = time.perf_counter()
    program(x)
    repeated = time.perf_counter()

    report = program.report.to_dict()
    if report["from_cache"] != (way == "cached"):
        raise RuntimeError(f"from_cache is {report['from_cache']} for a {way} program")
    if way == "cold":
        program.save(saved)
        np.save(expected, y)
    first = np.load(expected).astype(float)
    return {
        "CUDA": start - before,
        "import": imported - start,
        "open": opened - imported,
        "first call": answered - opened,
        "to result": answered - imported,
        "second call": repeated - answered,
        "difference": float(np.abs(y - first).max() / np.abs(first).max()),
        "backends": "+".join(sorted({region["backend"] for region in report["regions"]})),
    }


def write_model(name: str, path: Path) -> None:
    import torch

    from networks import NETWORKS, export

    x = NETWORKS[name].input(1, torch.float16)
    np.save(path.with_suffix(".npy"), x.numpy())
    export(NETWORKS[name].module(torch.float16), x, path)


def in_new_process(way: str, model: Path, options: str, cache: str) -> dict[str, Any]:
    line = [sys.executable, __file__, "--measure", way, str(model), "--options", options]
    environment = os.environ | {"OFFRAMP_CACHE_DIR": cache}
    result = subprocess.run(line, stdout=subprocess.PIPE, env=environment, check=True)
    figures: dict[str, Any] = json.loads(result.stdout)
    return figures


def print_row(name: str, way: str, runs: list[dict[str, Any]]) -> None:
    medians = [f"{statistics.median(run[column] for run in runs):.3f}" for column in COLUMNS]
    difference = f"{max(run['difference'] for run in runs):.0e}"
    print("|", " | ".join([name, way, runs[0]["backends"], *medians, difference]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=["resnet50", "bert-base"])
    parser.add_argument("--options", default="{}", help="of offramp.compile, as JSON")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps the exported models for the next run")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        way, model = arguments.measure
        print(json.dumps(measure(way, Path(model), json.loads(arguments.options))))
        return

    titles = ["network", "way", "back ends", *(f"{column}, s" for column in COLUMNS), "difference"]
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.networks:
            model = folder / f"{name}.onnx"
            if not model.exists():
                write_model(name, model)
            for way in ["cold", "cached", "load"]:
                count = 1 if way == "cold" else arguments.repeats
                runs = [
                    in_new_process(way, model, arguments.options, scratch) for _ in range(count)
                ]
                print_row(name, way, runs)


if __name__ == "__main__":
    main()
