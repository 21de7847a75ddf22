"""ONNX inputs that have initializers, which a call may give or leave out."""

import numpy as np
import pytest

import offramp
from support import calls, checks, models
from support.models import floats

X = floats(2, 3)
LAYER = models.model(
    "(float[N,3] x, float[3,4] w, float[K] b) => (y) { p = MatMul(x, w) y = Add(p, b) }",
    w=floats(3, 4),
    b=floats(4),
)


def chain(count):
    inputs = "".join(f", float[3,3] w{i}" for i in range(count))
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(count))
    weights = {f"w{i}": floats(3, 3, seed=i) / 2 for i in range(count)}
    return models.model(f"(float[2,3] x0{inputs}) => (x{count}) {{ {nodes} }}", **weights)


@checks.on_each_backend
def test_any_of_them_may_be_given(backend):
    w, b = floats(3, 4, seed=1), floats(4, seed=1)
    feeds = [{"x": X}, {"x": X, "b": b}, {"x": X}, {"w": w, "x": X}, {"b": b, "w": w, "x": X[:1]}]
    feeds.append({"x": X, "b": b[:1]})
    calls.check(backend, LAYER, feeds)


def test_the_usual_call_has_them_as_constants():
    unlisted = models.model(
        "(float[N,3] x) => (y) { p = MatMul(x, w) y = Add(p, b) }", w=floats(3, 4), b=floats(4)
    )
    ours, theirs = (offramp.compile(model, **checks.TENSORRT) for model in (LAYER, unlisted))
    assert ours.inputs == theirs.inputs
    assert ours.report.to_dict()["nodes"] == theirs.report.to_dict()["nodes"]


def test_by_keyword_and_bound():
    program, b = offramp.compile(LAYER, **checks.CPU), np.zeros(4, np.float32)
    checks.assert_same([program(X, b=[1, 2, 3, 4])], [X @ floats(3, 4) + np.float32([1, 2, 3, 4])])
    context, y = program.context(), np.empty((2, 4), np.float32)
    context.bind({"x": X, "b": b}, {"y": y})
    for value in (1, 2):
        b[:] = value
        checks.assert_same(context.run(), [X @ floats(3, 4) + value])
        checks.assert_same(context.run({"x": X}), [X @ floats(3, 4) + floats(4)])
    with pytest.raises(offramp.Error, match='no input "c"; its inputs are "x", "w", "b"'):
        program(X, c=b)
    with pytest.raises(offramp.Error, match='input "x" is missing'):
        program(b=b)


def test_a_default_that_is_a_size():
    model = models.model(
        "(float[2,3] x, int64[1] k) => (y, at) { y, at = TopK(x, k) }", k=np.array([2])
    )
    calls.check("CPU", model, [{"x": X}, {"x": X, "k": np.array([1])}])


def test_beside_random_numbers():
    model = models.model(
        "(float[2,3] x, float scale) => (y) { r = RandomUniformLike(x) y = Mul(r, scale) }",
        scale=np.float32(1),
    )
    one, other = (offramp.compile(model, **checks.CPU, seed=0) for _ in range(2))
    for scale in (2, 1, 3):
        given = {"scale": scale} if scale > 1 else {}
        checks.assert_same([one(X, **given)], [other(X) * scale])


@pytest.mark.parametrize(("count", "version"), [(20, 10), (2, 3)])
def test_a_model_that_lists_all_its_weights_has_one_graph_unless_told(count, version):
    model, inputs = chain(count), {"x0": X, "w1": floats(3, 3, seed=99)}
    expected = checks.onnx_runtime(model, inputs)
    model.ir_version = version
    with pytest.raises(offramp.Error, match=r'"w1" has an initializer.*\n.*the option shapes'):
        offramp.compile(model, **checks.CPU).run(inputs)
    checks.assert_same(
        offramp.compile(model, **checks.CPU, shapes={"w1": (3, 3)}).run(inputs), expected
    )


def test_one_that_cannot_be_given_is_refused_if_it_is_asked_for():
    with pytest.raises(offramp.Error, match=r"a call cannot give .*refittable"):
        offramp.compile(LAYER, **checks.CPU, refittable=True, shapes={"b": (4,)})
