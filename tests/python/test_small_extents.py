"""Extents that vary, in the calls in which they are 0 or 1."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import offramp
from support import checks, emulator, models

BROADCASTS = models.model(
    """(float[n,s,4] x, float[m,t,4] y, bool[k,1,1] c) => (float[] z) {
        turned = MatMul(y, w) positive = Relu(turned)
        sum = Add(positive, x) chosen = Where(c, sum, x) z = Softmax<axis=0>(chosen)
    }""",
    w=models.floats(4, 4),
)


def broadcasts(options):
    program = offramp.compile(BROADCASTS, **options)
    for n, s, m, t, k in (3, 5, 1, 5, 3), (1, 5, 3, 1, 1), (3, 1, 3, 5, 1), (2, 2, 2, 2, 2):
        inputs = models.seeded_inputs(BROADCASTS, n=n, s=s, m=m, t=t, k=k)
        expected = checks.onnx_runtime(BROADCASTS, inputs)
        checks.assert_same(program.run(inputs), expected)
        if options != checks.CPU:
            moved = {name: emulator.on_the_gpu(x) for name, x in inputs.items()}
            z = emulator.on_the_gpu(np.zeros_like(expected[0]))
            context = program.context()
            context.bind(moved, {"z": z})
            context.run()
            checks.assert_same([emulator.on_the_host(z)], expected)
    with pytest.raises(offramp.Error, match="has shape"):
        program.run(models.seeded_inputs(BROADCASTS, n=3, s=5, m=2, t=5, k=3))


@checks.on_each_backend
def test_an_open_axis_that_is_one_broadcasts(backend):
    checks.call_on(backend, broadcasts)


def test_a_saved_program_broadcasts_what_is_bound_at_each_call(tmp_path):
    offramp.compile(BROADCASTS, **checks.CPU).save(tmp_path / "a.ofr")
    context = offramp.load(tmp_path / "a.ofr").context()
    inputs = models.seeded_inputs(BROADCASTS, n=3, s=2, m=1, t=2, k=3)
    context.bind(inputs, {"z": np.zeros((3, 2, 4), np.float32)})
    for _ in range(3):
        inputs["y"] += 1
        checks.assert_same(context.run(), checks.onnx_runtime(BROADCASTS, inputs))


@pytest.mark.parametrize(
    "use",
    [
        "other = ReduceSum(y, first)",
        "other = Neg(y)",
        "part = Trilu(y) other = Mul(part, x)",
        "size = Size(y) other = Cast<to=1>(size)",
        "other = Concat<axis=0>(y, x)",
    ],
)
def test_an_axis_whose_length_matters_is_not_stretched(use):
    model = models.model(
        f"(float[n,4] x, float[m,4] y) => (float[] z, float[] other) {{ z = Add(x, y) {use} }}",
        first=np.int64([0]),
    )
    with pytest.raises(offramp.Error, match="has shape"):
        offramp.compile(model, **checks.CPU).run(models.seeded_inputs(model, n=3, m=1))


SQUEEZES = models.model("(float[n,1,m] x) => (float[] y) { less = Squeeze(x) y = Exp(less) }")


def squeezes(options):
    program = offramp.compile(SQUEEZES, **options)
    for n, m in (3, 5), (1, 5), (1, 1), (3, 1), (1, 2), (2, 2):
        inputs = models.seeded_inputs(SQUEEZES, n=n, m=m)
        checks.assert_same(program.run(inputs), checks.onnx_runtime(SQUEEZES, inputs))


@checks.on_each_backend
def test_onnx_squeezes_an_open_axis_that_is_one(backend):
    checks.call_on(backend, squeezes)


class Squeezing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 300).requires_grad_(False)

    def forward(self, x):
        return self.layer(x.squeeze()).softmax(0)


@pytest.mark.parametrize("exports", [False, True], ids=["module", "export"])
def test_pytorch_squeezes_a_dynamic_axis_that_is_one(exports, tmp_path):
    module, example, dynamic = Squeezing(), (torch.ones(3, 1, 5),), ({0: Dim("n", max=8)},)
    if exports:
        program = offramp.compile(torch.export.export(module, example, dynamic_shapes=dynamic))
    else:
        program = offramp.compile(module, example_inputs=example, dynamic_shapes=dynamic)
    program.save(tmp_path / "a.ofr")
    stored, weight = (tmp_path / "a.ofr").read_bytes(), module.layer.weight.numpy()
    assert stored.count(weight.tobytes()) + stored.count(weight.T.tobytes()) == 1
    for run in program, offramp.load(tmp_path / "a.ofr"):
        for rows in 1, 4, 1:
            x = torch.randn(rows, 1, 5)
            assert_close(run(x), module(x))


class Growing(nn.Module):
    def forward(self, x, past):
        keys = torch.cat([past, x], 2)
        seen = torch.arange(keys.shape[2]) <= torch.arange(x.shape[2])[:, None] + past.shape[2]
        return nn.functional.scaled_dot_product_attention(x, keys, keys, seen), keys


def grows_from_nothing(options, most):
    dynamic = {2: Dim("tokens", min=1, max=most)}, {2: Dim("past", min=0, max=most)}
    example = torch.ones(1, 2, 3, 8), torch.ones(1, 2, 4, 8)
    program = offramp.compile(Growing(), example_inputs=example, dynamic_shapes=dynamic, **options)
    past = torch.ones(1, 2, 0, 8)
    for tokens in 3, 1, 1:
        x = torch.randn(1, 2, tokens, 8)
        results = program(x, past)
        assert_close(results, Growing()(x, past))
        past = results[1]


@checks.on_each_backend
@pytest.mark.parametrize("most", [None, 64])
def test_a_cache_is_empty_on_the_first_call(backend, most):
    checks.call_on(backend, grows_from_nothing, most)
