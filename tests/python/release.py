"""Records what a release promises, in stored/. Run it once for each: `python release.py 0.1`.

A record is never written again once its release is out. test_releases.py holds later code to it.
"""

import inspect
import io
import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import offramp
from offramp import _core
from support import checks, command, models

STORED = Path(__file__).parent / "stored"
MAX_ELEMENTS = 4096
W = models.floats(32, 32)
LAYER = models.model("(float[N,32] x) => (y) { t = MatMul(x, w) y = Relu(t) }", w=W)


def _describe(name, thing):
    """A line for each thing that a caller may rely on, so that additions leave the others be."""
    yield name
    if inspect.isclass(thing):
        for member in [*vars(thing), *getattr(thing, "__annotations__", {})]:
            if member == "__call__" or not member.startswith("_"):
                yield from _describe(f"{name}.{member}", vars(thing).get(member))
    elif inspect.isfunction(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            by_position = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            plain = parameter.replace(annotation=parameter.empty)
            yield f"{name}({plain})" + (f" at {place}" if by_position else "")


def interface():
    for module in (offramp, offramp.onnx_backend, offramp.ray):
        for name in module.__all__:
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, default in re.findall(r"^\| `(\w+)` \|.*?\|(.*?)\|", _core.options_table(), re.M):
        yield f"option {name} {default.strip()}".strip()
    usage = command.succeeds("--help", program=command.NATIVE).stdout
    for name in re.findall(r"^  ([a-z]+) ", usage.partition("Subcommands:")[2], re.M):
        yield f"command {name}"
        if name not in ("serve", "trtexec", "torchtrtc"):
            text = command.succeeds(name, "--help", program=command.NATIVE).stdout
            for flags in re.findall(r"^  (-[-,\w]+)", text, re.M):
                yield from (f"command {name} {flag}" for flag in flags.split(","))
    report = offramp.explain(LAYER, backends=["reference"]).to_dict()
    yield from (f"report {key}" for key in report)
    for part in ("nodes", "regions", "values", "outputs"):
        yield from (f"report {part} {key}" for key in report[part][0])


def _operator_programs():
    """Enough of the operator cases to hold each operator and named kind that any of them has."""
    from operator_cases import CASES

    seen = set()
    for case in CASES:
        inputs, outputs = case.feeds()[0], case.expected()[0]
        arrays = [*inputs.values(), *outputs, *case.weights.values()]
        if sum(np.size(array) for array in arrays) > MAX_ELEMENTS:
            continue
        text = _core.optimized_text(case.model().SerializeToString(), "{}")
        words = set()
        for op, fields in re.findall(r"= (\w+)(\{.*?\})?\(", text):
            words |= {op, *((op, x) for x in re.findall(r"\w+=[a-z]\w*(?=[,}])", fields))}
        if words - seen:
            seen |= words
            yield case.name, offramp.compile(case.model()), [(inputs, outputs)], 1e-4


def _feature_programs():
    import torch

    x = models.floats(3, 32)
    calls = [({"x": x}, checks.onnx_runtime(LAYER, {"x": x}))]
    profiles = [{"x": (1, 32)}, {"x": ((2, 32), (3, 32), (8, 32))}]
    for name, options, tolerance in [
        ("refittable", {"refittable": True}, 1e-4),
        ("profiles", {"profiles": profiles, "checked": True}, 1e-4),
        ("kernels", {"backends": ["cuda"], "target": "sm89"}, 1e-4),
        ("fp16", {"precision": "fp16", "fp32_ops": ["Relu"]}, 0.02),
        ("int8", {"precision": "int8", "samples": {"x": x}}, 0.3),
        ("fp8", {"precision": "fp8", "samples": {"x": x}}, 1),
    ]:
        yield name, offramp.compile(LAYER, **options), calls, tolerance

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3, 32))

        def forward(self, x):
            self.total += x
            return {"total": self.total.clone()}

    program = offramp.compile(Counter(), example_inputs=(torch.from_numpy(x),))
    yield "state", program, [({"x": x}, [x]), ({"x": x}, [2 * x])], 1e-4


def _encode(array):
    array = np.asarray(array)
    return [array.dtype.name, array.shape, array.tobytes().hex()]


def decode(entry):
    dtype, shape, digits = entry
    return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape)


def programs():
    """An archive of NAME.ofr, and of NAME.json with calls and their right results."""
    contents = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, program, calls, tolerance in [*_operator_programs(), *_feature_programs()]:
            program.save(path := Path(folder) / "program.ofr")
            archive.write(path, f"{name}.ofr")
            encoded = [
                [{key: _encode(x) for key, x in inputs.items()}, [_encode(y) for y in outputs]]
                for inputs, outputs in calls
            ]
            archive.writestr(f"{name}.json", json.dumps({"calls": encoded, "atol": tolerance}))
    return contents.getvalue()


if __name__ == "__main__":
    (version,) = sys.argv[1:]
    (STORED / f"interface-{version}.txt").write_text("".join(f"{x}\n" for x in interface()))
    (STORED / f"programs-{version}.zip").write_bytes(programs())
