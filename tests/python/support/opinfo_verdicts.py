"""Judges one OpInfo entry, for the tests and for survey.py."""

import collections
import warnings
import zipfile

import numpy as np

import offramp
from offramp import _core
from offramp._arrays import as_reals
from support import checks, layer_evaluator, opinfo

# The samples' values reach 9, so sums of their products cancel to errors of this size.
TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def _decomposed(archive):
    """The archive that `offramp.compile` makes of the exported program. No node may be left out."""
    import torch

    from offramp._torch.translate import translate

    def consume(data, functions):
        if functions:
            raise offramp.Error("a node would run in PyTorch")
        _core.optimized_text(data, "{}")
        return data

    path = archive.with_suffix(".decomposed.pt2")
    with warnings.catch_warnings(action="ignore"):
        contents, storages = translate(torch.export.load(archive), consume)
    path.write_bytes(contents)
    with zipfile.ZipFile(path, "a") as written:
        for name, storage in storages.items():
            written.writestr(name, bytes(storage.tolist()))
    return path


def _assert_right(name, outputs, case):
    # A sample that writes to an input has that as a further output.
    actual = [x for port, x in outputs.items() if not port.startswith("mutated.")]
    expected = list(map(as_reals, case.outputs))
    if opinfo.UNINITIALISED.fullmatch(name):
        actual, expected = ([np.zeros_like(x) for x in side] for side in (actual, expected))
    checks.assert_same(actual, expected, **TOLERANCES)


def _run(program, case):
    return program.run(dict(zip((port.name for port in program.inputs), case.inputs, strict=True)))


def _is_on_tensorrt(name, archive, case, driver):
    """Whether it has nodes, and they all build as one engine. That must then be right."""
    try:
        program = offramp.compile(
            archive, **checks.TENSORRT, require_full=True, tensorrt_driver=driver
        )
    except offramp.Error as error:
        print(f"not on TensorRT {archive.stem}: {' '.join(str(error).split())[:400]}", flush=True)
        return False
    if not program.report.to_dict()["nodes"]:
        return False
    checks.assert_one_engine(program)
    layers = layer_evaluator.evaluate(_core.optimized_text(archive, "{}"), case.inputs)
    ports = (port.name for port in program.outputs)
    _assert_right(name, dict(zip(ports, layers, strict=True)), case)
    if checks.HAS_GPU:
        _assert_right(name, _run(program, case), case)
    return True


def entry(name, driver=None, limit=None):
    """An entry passes if every sample of every type does, on the CPU. With a `driver`, it is on
    TensorRT if all its float32 samples are, or for an entry that has none, all its others."""
    counts = collections.Counter(passed=1)
    placed = []
    for case in opinfo.cases(name, limit):
        archive = case.archive
        try:
            program = offramp.compile(archive, **checks.CPU, threads=1)
        except offramp.Error:
            archive = _decomposed(archive)
            program = offramp.compile(archive, **checks.CPU, threads=1)
            counts["of them decomposed by PyTorch"] = 1
        _assert_right(name, _run(program, case), case)
        counts["samples right"] += case.samples
        placed.append(bool(driver) and _is_on_tensorrt(name, archive, case, driver))
    counts["on TensorRT"] = int(placed[0])
    counts["on TensorRT in every type"] = int(all(placed))
    return +counts
