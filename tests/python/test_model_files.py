"""Reading .onnx files, and saving and loading .ofr files."""

import contextlib
import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import offramp
from support import checks, models

STORED = Path(__file__).parent / "stored"
W = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
X = models.floats(2, 3)
EXPECTED = [np.tanh(X @ W), np.maximum(X @ W, 0)]


def two_heads():
    text = "(float[N,3] x) => (z, a) { trunk = MatMul(x, w) z = Tanh(trunk) a = Relu(trunk) }"
    return models.model(text, w=W)


def test_a_model_exported_on_windows_names_the_users_line():
    model = two_heads()
    trace = r'File "C:\work\net.py", line 7, File "C:\python\torch\nn\linear.py", line 9'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    assert offramp.explain(model, **checks.CPU).to_dict()["nodes"][0]["source"] == "net.py:7"


def save_with_external_data(folder):
    path = folder / "m.onnx"
    onnx.save(two_heads(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_external_data_is_read_and_may_then_go(tmp_path):
    program = offramp.compile(save_with_external_data(tmp_path))
    (tmp_path / "m.data").write_bytes(b"")
    checks.assert_same(program(X), EXPECTED)


def test_faults_in_external_data_are_named(tmp_path):
    path = save_with_external_data(tmp_path)
    (tmp_path / "m.data").write_bytes(b"short")
    with pytest.raises(offramp.Error, match=r'"m\.data" is cut short'):
        offramp.compile(path)
    model = onnx.load(path, load_external_data=False)
    with pytest.raises(offramp.Error, match="give the model's path"):
        offramp.compile(model)
    model.graph.initializer[0].external_data[0].value = "../m.data"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(offramp.Error, match="outside the model's folder"):
        offramp.compile(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (two_heads().SerializeToString()[:-30], "cannot import"),
        (models.model("(float[1] x) => (y) { y = Frobnicate(x) }"), 'operator "Frobnicate"'),
        (models.model("(float[1] x) => (y) { y = Relu<slope=1>(x) }"), "slope"),
        (models.model("(float[1] x) => (y) { y = Relu(z) }"), 'nothing defines the value "z"'),
        (models.model("(float[1] x) => (y) { y = Relu(z) z = Relu(y) }"), "cycle"),
        (models.model("(float[1] x) => (y) { y = Relu(x) }", opset=99), "opset 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named(tmp_path, contents, message):
    path = tmp_path / "m.onnx"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    with pytest.raises(offramp.Error, match=message):
        offramp.compile(path)


def test_a_damaged_model_never_crashes(tmp_path):
    whole, path, compiled = two_heads().SerializeToString(), tmp_path / "m.onnx", 0
    for seed in range(500):
        damaged, draw = bytearray(whole), random.Random(seed)
        damaged[draw.randrange(len(whole))] = draw.randrange(256)
        path.write_bytes(damaged)
        with contextlib.suppress(offramp.Error):
            offramp.compile(path, **checks.CPU)(X)
            compiled += 1
    assert 0 < compiled < 500


@pytest.mark.parametrize("driver", checks.drivers())
def test_a_saved_program_keeps_its_engine_and_its_outputs(tmp_path, driver, capfd, debug_log):
    program = offramp.compile(two_heads(), **checks.TENSORRT, tensorrt_driver=driver)
    program.save(tmp_path / "m.ofr")
    assert "building an engine" in capfd.readouterr().err
    loaded = offramp.load(tmp_path / "m.ofr", tensorrt_driver="python")
    assert "building an engine" not in capfd.readouterr().err
    checks.assert_one_engine(loaded)
    assert loaded.report.to_dict() == program.report.to_dict()
    assert list(loaded.run({"x": X})) == ["z", "a"]
    checks.assert_same(loaded(X), EXPECTED)


def test_a_program_can_be_saved_over_the_file_it_came_from(tmp_path):
    offramp.compile(two_heads(), **checks.CPU).save(path := tmp_path / "m.ofr")
    loaded = offramp.load(path)
    loaded.save(path)
    for program in (loaded, offramp.load(path)):
        checks.assert_same(program(X), EXPECTED)


def test_a_damaged_program_is_refused_or_still_right(tmp_path):
    offramp.compile(two_heads(), **checks.CPU).save(path := tmp_path / "m.ofr")
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        with pytest.raises(offramp.Error, match=r"m\.ofr"):
            offramp.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            checks.assert_same(offramp.load(path)(X), EXPECTED)  # Only padding changed.
        except offramp.Error:
            refused += 1
    assert refused > len(whole) - 3 * 64


@pytest.mark.parametrize("version", [1])
def test_a_file_of_each_format_version_opens(version):
    checks.assert_same(offramp.load(STORED / f"version-{version}.ofr")(X), EXPECTED)
