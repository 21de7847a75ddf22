"""A serialized model stands for its file."""

import onnx
import pytest

import offramp
from support import checks, models
from support.models import floats


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_models_bytes_are_compiled_through_the_cache(kind, tmp_path):
    model = models.model("(float[N,3] x) => (y) { y = MatMul(x, w) }", w=floats(3, 2))
    programs = [offramp.compile(kind(model.SerializeToString()), cache_dir=tmp_path) for _ in "ab"]
    assert [x.report.to_dict()["from_cache"] for x in programs] == [False, True]
    checks.assert_same([programs[1](floats(4, 3))], [floats(4, 3) @ floats(3, 2)])


def test_bytes_that_are_no_model_are_refused():
    for wrong in (b"", b"model.onnx", onnx.TensorProto(name="x").SerializeToString()):
        with pytest.raises(offramp.Error, match="cannot import the model"):
            offramp.compile(wrong)
