"""Runs the manual's examples, a page at a time and in order, on a small model."""

import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

import offramp
from offramp import _core
from support import checks, models, sessions
from support.manual import DOCS, code_blocks

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

# An example that holds one of these is left out, for the reason given.
LEFT_OUT = {
    "scripts/demo.sh": "it installs Offramp",
    "pip install": "it installs Offramp",
    "ray.init()": "on_ray_cluster.py runs it, on its cluster",
    "offramp serve": "test_serve_command.py runs it",
    "127.0.0.1:8000": "on_ray_cluster.py or test_serve_command.py runs it, against its server",
    "torchvision.models.detection": "test_torch_detectors.py runs smaller ones",
    "parallelize_module": "on_two_processes.py runs it, under torchrun",
    "cupy": "it needs CuPy",
    "com.example::": "a registration lasts for the process; test_onnx_extensions.py has one",
    "register_lowering": "a registration lasts for the process; test_torch_extensions.py has one",
} | (
    {}
    if checks.HAS_GPU
    else dict.fromkeys(["current_stream", ".cuda()", "model.plan"], "it needs a GPU")
)
if not importlib.util.find_spec("tvm"):
    LEFT_OUT["from_onnx"] = "it needs TVM"
if sessions.WHY_MISSING:
    LEFT_OUT["onnxruntime."] = sessions.WHY_MISSING

NETWORK = """(float[N,3,224,224] x) => (y) {
    a = Conv<strides=[8,8]>(x, filters) b = Relu(a) c = GlobalAveragePool(b) d = Flatten(c)
    y = MatMul(d, head) }"""
WEIGHTS = {"filters": models.floats(8, 3, 8, 8) / 8, "head": np.abs(models.floats(8, 4))}


class Scorer(nn.Conv2d):
    def forward(self, x):
        return {"scores": super().forward(x)}


def examples(page, *languages):
    return [
        (language, code)
        for language, code in code_blocks(page)
        if language in languages and not any(mark in code for mark in LEFT_OUT)
    ]


def write_files():
    """What the pages take for granted."""
    Path("model.onnx").write_bytes(models.model(NETWORK, **WEIGHTS).SerializeToString())
    text = "(int64[N,T] ids) => (y) { y = Gather(table, ids) }"
    bert = models.model(text, table=models.floats(9, 4))
    Path("bert.onnx").write_bytes(bert.SerializeToString())
    x = models.floats(2, 3, 224, 224)
    np.save("x.npy", x)
    Path("batches").mkdir()
    np.savez("batches/0.npz", x=x)
    save_file(WEIGHTS, "model.safetensors")
    offramp.compile("model.onnx", refittable=True).save("model.ofr")
    torch.jit.trace(nn.Conv2d(3, 4, 8, 8).eval(), torch.tensor(x)).save("model.jit.pt")


def names():
    layers = {name: nn.Conv2d(3, 4, 8, 8).eval() for name in ("module", "trained")}
    x = torch.randn(2, 3, 224, 224)
    return layers | {"model": Scorer(3, 4, 8, 8), "x": x, "np": np, "torch": torch}


def shell(code):
    command = f'offramp() {{ "{sys.executable}" -m offramp "$@"; }}\n{code}'
    result = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()


def case_of(page):
    downloads = any("from_pretrained" in code for _, code in examples(page, "python"))
    return pytest.param(page, id=page.name, marks=[pytest.mark.pretrained] * downloads)


@pytest.mark.parametrize(
    "page", [case_of(page) for page in PAGES if examples(page, "python", "sh")]
)
def test_python_and_shell(page):
    scope = names() | {"offramp": offramp}
    if page.name == "usage.md" and checks.HAS_GPU:
        x = scope["x"].cuda()
        scope |= {"program": offramp.compile("model.onnx"), "x": x, "batches": [x + 1, x - 1]}
        scope["y"] = torch.empty(2, 4, device="cuda")
    for language, code in examples(page, "python", "sh"):
        if language == "sh":
            shell(code)
        else:
            exec(compile(code, page.name, "exec"), scope)


@pytest.mark.parametrize(
    ("language", "compiler"), [("c", "${CC:-cc}"), ("cpp", "${CXX:-c++} -std=c++20")]
)
def test_c_and_cpp(language, compiler):
    ((_, code),) = examples(DOCS / f"{language}.md", language)
    Path(f"example.{language}").write_text(code)
    library = Path(_core.__file__).parent
    flags = f"-I{ROOT}/include -L{library} -Wl,-rpath,{library}"
    shell(f"{compiler} example.{language} {flags} -lofframp && ./a.out > printed")
    (expected,) = checks.onnx_runtime("model.onnx", {"x": np.full((1, 3, 224, 224), 0.5, "f")})
    printed = Path("printed").read_text().removeprefix("y starts with ")
    assert float(printed) == pytest.approx(expected[0, 0], rel=0.01)


def test_the_worked_operator_is_quoted_from_the_source():
    files = "src/import/onnx/operators/microsoft.cpp", "tests/python/operator_cases/microsoft.py"
    source = "".join((ROOT / file).read_text() for file in files)
    quoted = examples(DOCS / "adding-an-operator.md", "cpp", "text")
    assert len(quoted) == 3
    for _, code in quoted:
        assert code in source or textwrap.indent(code, "    ") in source
