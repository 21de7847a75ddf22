"""offramp verify. tests/cpp/divergence_test.cpp has the faults of back ends."""

import functools
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from offramp import _core
from support import checks, command, emulator, models

offramp = functools.partial(command.run, program=command.NATIVE)

WEIGHTS = 100 * models.floats(8, 8)

# In float16, "product" overflows on X, and not on seeded inputs.
MODEL = models.model(
    """(float[N, 8] x) => (y, z) { [first] a = Relu(x)  [twice] b = Concat <axis = 0> (a, a)
    [product] c = MatMul(b, w)  [shrink] d = Div(c, far)  [last] y = Abs(d)  z = Neg(x) }""",
    w=WEIGHTS,
    far=np.float32(5000),
)
MODEL.graph.node[2].metadata_props.add(
    key="pkg.torch.onnx.stack_trace", value='File "net.py", line 7, in forward'
)
X = 1000 * models.floats(3, 8)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    np.savez("x.npz", x=X)


def verify(arguments):
    return offramp("verify", *arguments.split(), "--backends", "onednn")


@pytest.mark.parametrize("flags", ["", "--precision fp16", "--precision bf16", "--inputs x.npz"])
def test_a_sound_program_passes(flags):
    result = verify(f"m.onnx {flags}")
    assert result.returncode == 0, result.stderr
    assert '"y" matches' in result.stdout
    assert '"z" matches' in result.stdout


def test_tolerances():
    assert verify("m.onnx --precision fp16 --rtol 1e-6").returncode == 1
    assert verify("m.onnx --precision fp16 --rtol 0 --atol 0.1").returncode == 0
    assert verify("m.onnx --rtol -1").returncode == 2


def test_an_overflow_is_traced_to_its_line_and_saved():
    result = verify("m.onnx --precision fp16 --inputs x.npz -o found")
    assert result.returncode == 1
    assert 'The first node that diverges is matmul "product" at net.py:7' in result.stdout
    assert "a subgraph of 1 node" in result.stdout

    again = offramp(*shlex.split(result.stdout.splitlines()[-1])[1:])
    assert again.returncode == 1
    assert 'diverges is matmul "product"' in again.stdout
    ran = offramp("run", "found/subgraph.ofr", "--inputs", "found/inputs.npz")
    assert ran.returncode == 1
    assert "infinite or NaN in fp16" in ran.stderr
    assert verify("m.onnx --precision fp16 --inputs x.npz --samples x.npz").returncode == 0


def status_of(arguments):
    return _core.main([word.encode() for word in arguments])


@pytest.mark.parametrize("backend", ["cuda", pytest.param("tensorrt", marks=checks.needs_gpu)])
def test_an_overflow_is_traced_on_a_gpu(backend, full):
    if not (full or checks.HAS_GPU):
        pytest.skip("the emulator runs it with --full")
    here = Path.cwd()
    # As the operand of another, the product cannot stay in a wider register.
    model = models.model(
        "(float[N, 8] x) => (y) { a = Relu(x)  [product] c = MatMul(a, w)  y = MatMul(c, w) }",
        w=WEIGHTS,
    )
    (here / "m.onnx").write_bytes(model.SerializeToString())
    flags = ["--precision", "fp16", "--backends", backend, "--inputs", f"{here}/x.npz"]
    arguments = ["verify", f"{here}/m.onnx", *flags, "-o", f"{here}/found"]
    assert emulator.on_a_gpu(status_of, arguments) == 1
    assert '"product"' in offramp("explain", "found/subgraph.ofr", "--json").stdout
    assert emulator.on_a_gpu(status_of, [*arguments, "--samples", f"{here}/x.npz"]) == 0


def test_a_compiled_program_needs_no_model():
    offramp("compile", "m.onnx", "-o", "m.ofr", "--precision", "fp16", "--backends", "onednn")
    result = offramp("verify", "m.ofr")
    assert result.returncode == 0
    assert "does not show what fp16 costs" in result.stderr
    result = offramp("verify", "m.ofr", "--inputs", "x.npz")
    assert result.returncode == 1
    assert 'diverges is matmul "product"' in result.stdout


def test_outputs_that_the_user_saved():
    y, z = checks.onnx_runtime(MODEL, {"x": X})
    np.savez("right.npz", y=y, z=z)
    np.savez("wrong.npz", y=y[:1], z=z + 1)
    np.savez("other.npz", logits=y)
    assert verify("m.onnx --inputs x.npz --expected right.npz").returncode == 0
    result = verify("m.onnx --inputs x.npz --expected wrong.npz")
    assert result.returncode == 1
    assert '"y" differs: the shape is [6, 8], not [1, 8]' in result.stdout
    assert '"z" differs' in result.stdout
    assert "No node is to blame" in result.stdout
    assert 'no output "logits"' in verify("m.onnx --inputs x.npz --expected other.npz").stderr
    assert verify("m.onnx --expected right.npz").returncode == 2


def test_one_saved_array_stands_for_the_only_output():
    np.save("y.npy", np.abs(X))
    onnx.save(models.model(f"(float{list(X.shape)} x) => (y) {{ y = Abs(x) }}"), "abs.onnx")
    assert '"y" matches' in verify("abs.onnx --inputs x.npz --expected y.npy").stdout
    assert "has 2 outputs" in verify("m.onnx --inputs x.npz --expected y.npy").stderr


def test_it_overwrites_nothing_that_it_reads():
    np.savez("inputs.npz", x=X)
    assert verify("m.onnx --precision fp16 --inputs inputs.npz -o .").returncode == 2
    assert verify("m.onnx -o x.npz").returncode == 2
