"""Opsets before 7. ONNX Runtime lacks most of their operators, so NumPy and ONNX's models judge."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import offramp
import offramp.onnx_backend
from support import checks, models
from support.models import floats

X = floats(2, 3, 4, 5)
SLOPES = floats(3)[:, None, None]
WEIGHTS = {
    "c": floats(3),
    "hw": floats(3, 4),
    "w": floats(5),
    "two": np.int64(2),
    "k": floats(1, 1),
}
CASES = {
    (6, "Add<broadcast=1, axis=1>(x, hw)"): X + floats(3, 4)[..., None],
    (6, "Sub<broadcast=1, axis=1>(x, c)"): X - SLOPES,
    (6, "Mul<broadcast=1>(x, w)"): X * floats(5),
    (1, "Div<broadcast=1, axis=3, consumed_inputs=[0, 0]>(x, k)"): X / floats(1, 1),
    (1, "Less<broadcast=1, axis=1>(x, c)"): X < SLOPES,
    (6, "PRelu(x, c)"): np.where(X < 0, X * SLOPES, X),
    (1, 'Cast<to="INT32">(x)'): X.astype(np.int32),
    (1, "Concat(x, x)"): np.concatenate([X, X], 1),
    (1, "Reshape<shape=[0, -1]>(x)"): X.reshape(2, -1),
    (1, "Pad<paddings=[0, 0, 1, 0, 0, 0, 0, 2]>(x)"): np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)]),
    (1, "Tile(x, two, two)"): np.tile(X, (1, 1, 2, 1)),
    (1, "Upsample<height_scale=2.0, width_scale=3.0>(x)"): X.repeat(2, 2).repeat(3, 3),
    (1, "GlobalLpPool<p=1.0>(x)"): np.abs(X).sum((2, 3), keepdims=True),
    (6, "Dropout<is_test=1>(x)"): X,
}


@pytest.mark.parametrize(("opset", "call"), CASES)
def test_old_forms(opset, call):
    model = models.model(f"(float[N,3,4,5] x) => (y) {{ y = {call} }}", opset, **WEIGHTS)
    checks.assert_same(offramp.compile(model, **checks.CPU).run({"x": X}), [CASES[opset, call]])


def test_an_operand_that_does_not_fit_its_axis():
    text = "(float[2,3,4,5] x) => (y) { y = Add<broadcast=1, axis=3>(x, hw) }"
    with pytest.raises(offramp.Error, match="does not fit from axis 3"):
        offramp.compile(models.model(text, 6, **WEIGHTS), **checks.CPU)


def _tensors(folder, role):
    files = sorted(folder.glob(f"test_data_set_0/{role}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


@pytest.mark.parametrize("suite", ["pytorch-converted", "pytorch-operator", "simple"])
def test_the_models_that_come_with_onnx(suite):
    folders = sorted(Path(onnx.__file__).with_name("backend").glob(f"test/data/{suite}/test_*"))
    folders = [x for x in folders if "strnorm" not in x.name and "gradient" not in x.name]
    assert folders
    for folder in folders:
        print(folder.name)
        model = onnx.load(folder / "model.onnx")
        outputs = offramp.onnx_backend.run_model(model, _tensors(folder, "input"))
        checks.assert_same(outputs, _tensors(folder, "output"), rtol=1e-3)
