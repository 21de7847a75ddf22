"""The guards against TensorRT's own faults. operator_cases/fusions.py checks the values."""

import json

import numpy as np
import pytest

import offramp
from offramp import _core
from operator_cases.fusions import FENCED
from support import checks, models


def count_fences(model):
    text, _ = _core.layer_list(_core.optimized_text(model.SerializeToString(), "{}"))
    return sum(layer["kind"] == "scatter" for layer in json.loads(text)["layers"])


@pytest.mark.parametrize("case", FENCED, ids=lambda case: case.name)
def test_a_hazard_is_fenced(case):
    assert count_fences(case.model()) > 0


def test_a_transformer_with_a_classifier_has_no_fence():
    model = models.model(
        """(float[N,T,8] x) => (y) {
            normal = LayerNormalization(x, scale)
            packed = MatMul(normal, w)
            qkv = Reshape(packed, shape)
            q = Gather<axis=2>(qkv, zero)
            k = Gather<axis=2>(qkv, one)
            turned = Transpose<perm=[0,2,1]>(k)
            scores = MatMul(q, turned)
            weights = Softmax(scores)
            mixed = MatMul(weights, k)
            sum = Add(x, mixed)
            last = LayerNormalization(sum, scale)
            first = Gather<axis=1>(last, zero)
            logits = MatMul(first, head)
            y = Softmax(logits) }""",
        scale=models.floats(8),
        w=models.floats(8, 16),
        head=models.floats(8, 2),
        shape=[0, 0, 2, 8],
        zero=0,
        one=1,
    )
    assert count_fences(model) == 0


UNWRITTEN = {
    "outputs that it finds equal": models.model(
        "(float[N,4,T] x) => (a, y) { y = Exp(x) a = AveragePool<kernel_shape=[1]>(y) }"
    ),
    "half of a split that it fuses": models.model(
        """(float[2,4,15,11] x) => (a, y, b) {
            a, b = Split<axis=1, num_outputs=2>(x) y = LayerNormalization(b, scale) }""",
        scale=models.floats(11),
    ),
}


@checks.needs_gpu
@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("name", UNWRITTEN)
def test_an_output_that_an_engine_would_not_write_is_right(name, driver):
    model = UNWRITTEN[name]
    program = offramp.compile(model, **checks.TENSORRT, tensorrt_driver=driver)
    assert "tensorrt" in checks.backends_of(program.report)
    inputs = models.seeded_inputs(model, N=2, T=7)
    checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))


@pytest.mark.parametrize("driver", checks.drivers())
def test_depthwise_convolutions_that_differ_only_in_their_windows(driver):
    model = models.model(
        """(float[N,64,14,14] x) => (y) {
            a = Conv(x, mix)
            b = Conv<group=64, pads=[1,1,1,1]>(a, small, bias)  c = Sigmoid(b)  d = Mul(b, c)
            e = Conv(d, mix)
            f = Conv<group=64, pads=[2,2,2,2]>(e, large, bias)  g = Sigmoid(f)  h = Mul(f, g)
            y = Conv(h, mix) }""",
        mix=models.floats(64, 64, 1, 1) / 8,
        small=models.floats(64, 1, 3, 3) / 3,
        large=models.floats(64, 1, 5, 5) / 5,
        bias=models.floats(64),
    )
    feeds = [models.seeded_inputs(model, N=batch) for batch in (1, 3, 2)]
    expected = [checks.onnx_runtime(model, inputs) for inputs in feeds]
    checks.check_on_tensorrt(model, feeds, expected, driver, atol=1e-4)


CONDITIONS = {
    "counted": "go = Less(n, two)",
    "limited": "go = Less(n, limit)",
    "measured": "top = ReduceMax<keepdims=0>(t) go = Less(top, five)",
}
LOOP_BODIES = {
    "state": ("x", "N,4", "t = Add(s, one)"),
    "gather": ("first", "1,4", "at = Mul(i, n) r = Gather(x, at) u = Exp(r) t = Add(s, u)"),
}


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("body", LOOP_BODIES)
def test_a_while_loop_over_varying_sizes_runs_as_often_as_it_should(body, condition):
    start, shape, step = LOOP_BODIES[body]
    model = models.model(
        f"""(float[N,4] x, int64[1] i, int64 limit, float[1,4] first) => (y) {{
            y = Loop(, yes, {start}) <body = body (int64 n, bool c, float[{shape}] s)
                => (bool go, float[{shape}] t) {{ {step} {CONDITIONS[condition]} }}> }}""",
        two=2,
        yes=True,
        one=np.float32(1),
        five=np.float32(5),
    )
    program = offramp.compile(model, **checks.TENSORRT)
    if condition != "counted":
        checks.assert_one_engine(program)
    else:
        assert "miscounts such loops" in str(program.report)
    fixed = {"i": np.int64([0]), "first": models.floats(1, 4)}
    for size in (3, 2):
        inputs = fixed | {"x": models.floats(size, 4), "limit": np.array(size)}
        checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))
