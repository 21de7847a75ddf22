"""precision="fp16" and "bf16" on float32 models."""

import json
import zipfile

import numpy as np
import pytest

import offramp
import operator_cases
from offramp import _core
from precision_cases import CASES
from support import checks, command, emulator, layer_evaluator, models

TOLERANCES = {"fp16": 4e-3, "bf16": 3e-2}

every_case = pytest.mark.parametrize("name", CASES)

NETWORK = models.model(
    """(float[N, 16] x) => (y) {
    [first] h = MatMul(x, w)  [middle] r = Relu(h)  [last] y = MatMul(r, v) }""",
    w=models.floats(16, 32),
    v=models.floats(32, 4),
)
X = models.floats(3, 16)


def kept(report):
    return {node["name"]: node["reason"] for node in report.to_dict()["kept_in_fp32"]}


def assert_close(case, actual, precision="fp16"):
    (expected,) = checks.onnx_runtime(case.model, case.inputs)
    assert actual.dtype == np.float32
    assert checks.relative_error(actual, expected) <= TOLERANCES[precision]


@every_case
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("backend", ["reference", "onednn"])
def test_stays_right_on_the_cpu(name, precision, backend):
    case = CASES[name]
    if (name, precision) == ("scores that overflow", "bf16"):
        pytest.skip("bf16 holds these scores, but too coarsely for their softmax")
    program = offramp.compile(case.model, backends=[backend], **case.options(precision))
    assert_close(case, program.run(case.inputs)["y"], precision)


@every_case
def test_only_what_must_stays_in_fp32(name):
    case = CASES[name]
    report = offramp.explain(case.model, backends=["reference"], **case.options("fp16")).to_dict()
    operators = {node["op"] for node in report["kept_in_fp32"]}
    assert case.kept <= operators
    assert case.narrowed <= {node["op"] for node in report["nodes"]} - operators


def run_on_cuda(name):
    case = CASES[name]
    program = offramp.compile(case.model, **checks.CUDA, require_full=True, **case.options("fp16"))
    return program.run(case.inputs)["y"]


@every_case
def test_stays_right_on_cuda(name, full):
    if not (full or checks.HAS_GPU or name.startswith("layer norm")):
        pytest.skip("the emulator runs it with --full")
    assert_close(CASES[name], emulator.on_a_gpu(run_on_cuda, name))


@every_case
def test_stays_right_on_tensorrt(name, full, tmp_path):
    case = CASES[name]
    np.savez(tmp_path / "x.npz", **case.inputs)
    options = {"precision": "fp16", "samples": str(tmp_path / "x.npz")}
    if not case.needs_samples:
        del options["samples"]
    text = _core.optimized_text(case.model.SerializeToString(), json.dumps(options))
    inputs = [case.inputs[x.name] for x in case.model.graph.input]
    assert_close(case, layer_evaluator.evaluate(text, inputs)[0])
    if full or checks.HAS_GPU or name.startswith("layer norm"):
        program = offramp.compile(case.model, **checks.TENSORRT, require_full=True, **options)
        checks.assert_one_engine(program)
    if checks.HAS_GPU:
        assert_close(case, program.run(case.inputs)["y"])


@pytest.mark.parametrize("case", operator_cases.CASES, ids=lambda case: case.name)
def test_every_operator_keeps_its_types_and_stays_close(case):
    program = offramp.compile(case.model(), backends=["reference"], precision="fp16")
    outputs = program.run(case.feeds()[0]).values()
    for ours, theirs in zip(outputs, map(np.asarray, case.expected()[0]), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        expected = theirs.astype(float)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(ours.astype(float), expected, rtol=0, atol=1e-5 + largest / 100)


def test_casts_are_only_at_the_ends_and_weights_keep_their_origins():
    text = _core.optimized_text(NETWORK.SerializeToString(), '{"precision": "fp16"}')
    constants = [line for line in text.splitlines() if "= constant" in line]
    assert len(constants) == 2
    assert all("float16" in line and " from $" in line for line in constants)
    nodes = offramp.explain(NETWORK, precision="fp16").to_dict()["nodes"]
    assert [node["op"] for node in nodes] == ["cast", "matmul", "relu", "matmul", "cast"]


@pytest.mark.parametrize(
    ("pins", "expected"),
    [({"fp32_ops": ["MatMul"]}, ["first", "last"]), ({"fp32_nodes": ["middle"]}, ["middle"])],
)
def test_pins(pins, expected):
    report = offramp.explain(NETWORK, precision="fp16", **pins)
    assert list(kept(report)) == expected
    assert f"stayed in fp32, because it is pinned by {next(iter(pins))}" in repr(report)


def test_a_pin_that_matches_nothing_is_warned_of(capfd):
    offramp.explain(NETWORK, precision="fp16", fp32_modules=["head"])
    assert 'fp32_modules "head" matches no node' in capfd.readouterr().err


def test_control_flow_stays_in_fp32():
    model = models.model("""(bool c, float[2] x) => (y) { [branch] y = If (c) <
        then_branch = a () => (float[2] p) { p = Neg(x) },
        else_branch = b () => (float[2] q) { q = Abs(x) }> }""")
    inputs = {"c": np.array(True), "x": np.float32([1.0001, 2049])}
    program = offramp.compile(model, **checks.CPU, precision="fp16", samples=inputs)
    assert kept(program.report) == {"branch": "it is control flow"}
    assert program.run(inputs)["y"].tolist() == (-inputs["x"]).tolist()


@pytest.mark.parametrize("form", ["dict", "generator", "file", "folder"])
def test_every_sample_counts(form, tmp_path):
    batches = [{"x": X}, {"x": 2e4 * X[:2]}, {"x": X[:1]}]
    for index, batch in enumerate(batches):
        np.savez(tmp_path / f"{index}.npz", **batch)
    samples = {
        "dict": batches[1],
        "generator": iter(batches),
        "file": tmp_path / "1.npz",
        "folder": tmp_path,
    }[form]
    report = offramp.explain(NETWORK, precision="fp16", samples=samples)
    assert kept(report)["first"] == "its result overflows on the samples"
    assert kept(offramp.explain(NETWORK, precision="fp16", samples=batches[0])) == {}


def test_a_saved_program_needs_no_samples(tmp_path):
    np.savez(tmp_path / "x.npz", x=2e4 * X)
    program = offramp.compile(NETWORK, **checks.CPU, precision="fp16", samples=tmp_path / "x.npz")
    program.save(tmp_path / "m.ofr")
    (tmp_path / "x.npz").unlink()
    loaded = offramp.load(tmp_path / "m.ofr")
    assert loaded.report.to_dict() == program.report.to_dict()
    assert np.isfinite(loaded(2e4 * X)).all()


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": X[:0]}, 'input "x" is empty'),
        ({"x": X[:, :5]}, r'input "x" has shape \[3, 5\]'),
        ({"x": X.astype(float)}, 'input "x" holds float64'),
        ({"x": X * np.float32(np.nan)}, 'input "x" holds -?nan'),
        ({"x": np.abs(X) * np.float32(np.inf)}, 'input "x" holds inf'),
        ({}, 'input "x" is missing'),
    ],
)
def test_a_bad_sample_is_named(batch, message, tmp_path):
    np.savez(tmp_path / "good.npz", x=X)
    np.savez(tmp_path / "wrong.npz", **batch)
    with pytest.raises(offramp.Error, match=f'wrong.npz": {message}'):
        offramp.explain(NETWORK, precision="fp16", samples=tmp_path)
    with pytest.raises(offramp.Error, match=f"at index 1: {message}"):
        offramp.explain(NETWORK, precision="fp16", samples=[{"x": X}, batch])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int7"}, "must be one of fp32, tf32"),
        ({"precision": "int8"}, "how large the activations are"),
        ({"fp32_ops": ["Relu"]}, "fp32_ops needs a lower precision"),
        ({"samples": {"x": X}}, "samples needs a lower precision"),
        ({"precision": "fp16", "max_error": 0.1}, "max_error needs samples"),
        ({"precision": "fp16", "max_error": -1}, "not negative"),
        ({"precision": "fp16", "samples": 3}, "must be a path, a dict"),
        ({"precision": "fp16", "samples": []}, "no batch"),
        ({"precision": "fp16", "samples": [X]}, "index 0: it must be a dict"),
        ({"precision": "fp16", "samples": "absent.npz"}, "absent.npz"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(NETWORK, **options)


CANCELLING = models.model(
    """(float[N, 16] x) => (y) { [first] h = MatMul(x, w)  [up] far = Add(h, offset)
    [down] near = Sub(far, offset)  [middle] r = Tanh(near)  [last] y = MatMul(r, w) }""",
    w=models.floats(16, 16) / 4,
    offset=np.float32(1000),
)


def test_max_error_keeps_the_nodes_that_cancel(tmp_path):
    model = CANCELLING
    (expected,) = checks.onnx_runtime(model, {"x": X})
    options = {"precision": "fp16", "samples": {"x": X}, **checks.CPU}
    assert checks.relative_error(offramp.compile(model, **options, max_error=0)(X), expected) > 0.02
    program = offramp.compile(model, **options, max_error=0.005)
    assert checks.relative_error(program(X), expected) <= 0.005
    assert kept(program.report) == dict.fromkeys(
        ["up", "down"], "in float16 it would break max_error"
    )

    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "x.npz", x=X)
    flags = ["--precision", "fp16", "--samples", tmp_path / "x.npz", "--max-error", "5e-3"]
    printed = command.succeeds("explain", tmp_path / "m.onnx", *flags, program=command.NATIVE)
    assert "2 nodes stayed in fp32" in printed.stdout


@pytest.mark.parametrize("samples", [None, {"x": X}], ids=["seeded", "samples"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.01), ("bf16", 0.05)])
def test_the_tolerance_is_the_default_bound(precision, tolerance, samples):
    program = offramp.compile(CANCELLING, **checks.CPU, precision=precision, samples=samples)
    (expected,) = checks.onnx_runtime(CANCELLING, {"x": X})
    assert checks.relative_error(program(X), expected) <= tolerance
    assert list(kept(program.report)) == ["up", "down"]


def kept_for_tensorrt():
    options = {"backends": ["tensorrt"], "target": "sm89", "precision": "fp16"}
    return list(kept(offramp.explain(CANCELLING, **options, samples={"x": X})))


def test_a_trial_on_the_gpu_rounds_what_a_fused_kernel_would_not():
    assert emulator.on_a_gpu(kept_for_tensorrt) == ["up", "down"]


def test_the_last_of_more_samples_than_memory_keeps_is_checked():
    model = models.model("(float[N] x) => (y) { [less] y = Sub(x, one) }", one=np.float32(1))
    wide = np.full(1 << 22, 3, np.float32)
    near = np.float32([1.0002, 1.0004])
    samples = ({"x": x} for x in (wide, wide, wide, near))
    program = offramp.compile(model, **checks.CPU, precision="fp16", samples=samples)
    assert np.array_equal(program(near), near - 1)


def test_a_folder_from_a_mac_is_as_a_clean_one(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.savez(folder / "a.npz", x=2e4 * X)
    options = checks.CPU | {"precision": "fp16", "samples": folder, "cache_dir": tmp_path / "cache"}
    clean = offramp.compile(NETWORK, **options)
    (folder / "__MACOSX").mkdir()
    for name in ("._a.npz", ".DS_Store", "__MACOSX/._a.npz"):
        (folder / name).write_bytes(b"\0\5\26\7Mac OS X")
    assert offramp.compile(NETWORK, **options).report.to_dict()["from_cache"]

    with zipfile.ZipFile(folder / "a.npz", "a") as archive:
        archive.writestr("._x.npy", b"\0\5\26\7Mac OS X")
    assert kept(offramp.explain(NETWORK, **options)) == kept(clean.report) != {}
