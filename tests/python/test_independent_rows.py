"""The proof that no row of a batch affects another, on which merging and splitting rest."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import offramp
from offramp import _core
from support import models
from support.architectures import SEEDED

ROWS = 4
torch.manual_seed(0)
TABLE, MATRIX = torch.randn(16, 6), torch.randn(6, 6)
LSTM = nn.LSTM(6, 3, batch_first=True, bidirectional=True).requires_grad_(False)
ENCODER = nn.TransformerEncoderLayer(6, 2, 8).eval().requires_grad_(False)


def own(x):
    return torch.arange(x.shape[0])


def written(x, index, value):
    y = x.clone()
    y[index] = value
    return y


def halves(x):
    first, second = torch.cat([x, x.cos()]).matmul(MATRIX).unflatten(0, (2, -1))
    return first - second


# Each takes floats [rows, 4, 6] and indices [rows, 4] below 4. So with ROWS, extents alone mislead.
INDEPENDENT = {
    "rows merged with tokens": lambda x, i: (x.flatten(0, 1) @ MATRIX).softmax(1).view_as(x),
    "tokens merged with rows": lambda x, i: (
        x.transpose(0, 1).flatten(0, 1).cumsum(1).view(4, -1, 6).transpose(0, 1)
    ),
    "rows as columns": lambda x, i: (MATRIX @ x[:, 0].T).T,
    "time first": lambda x, i: ENCODER(x.transpose(0, 1)).transpose(0, 1),
    "loop over time": lambda x, i: LSTM(x)[0],
    "last state": lambda x, i: LSTM(x)[1][0].transpose(0, 1),
    "embedding": lambda x, i: functional.embedding(i, TABLE),
    "gather": lambda x, i: x.gather(2, i[..., None]),
    "scatter": lambda x, i: x.scatter_add(2, i[..., None], x),
    "own row": lambda x, i: x[own(x), i.argmax(1)],
    "own row flattened": lambda x, i: x.flatten(0, 1)[own(x) * 4 + 3],
    "write to own row": lambda x, i: written(x, (own(x), i[:, 0]), x[:, 1] * 2),
    "write to shared places": lambda x, i: written(x, (slice(None), torch.tensor([2, 0])), 1.0),
    "shared token": lambda x, i: torch.cat([TABLE[:1].expand(x.shape[0], 1, 6), x], 1),
    "two batches in one": lambda x, i: halves(x),
    "sort": lambda x, i: x.sort(1).values,
    "norms": lambda x, i: functional.group_norm(functional.instance_norm(x), 2),
    "resize": lambda x, i: functional.interpolate(x[:, None], scale_factor=1.5, mode="bicubic"),
    "one hot": lambda x, i: functional.one_hot(i, 4),
    "integer quotient": lambda x, i: 7 // (i + 1),
}

DEPENDENT = {
    "slight mean": lambda x, i: x + 1e-7 * x.mean(0),
    "whole maximum": lambda x, i: x / x.abs().max(),
    "rare": lambda x, i: torch.where((x > 1e6).any(), -x, x),
    "position": lambda x, i: x + 1e-7 * own(x)[:, None, None],
    "table by position": lambda x, i: x[:, 0] + TABLE[: x.shape[0]],
    "roll": lambda x, i: x.roll(1, 0),
    "flip": lambda x, i: x.flip(0),
    "first row": lambda x, i: x - x[:1],
    "running sum": lambda x, i: x.cumsum(0),
    "sort": lambda x, i: x.sort(0).values,
    "softmax": lambda x, i: x.flatten(0, 1).softmax(0).view_as(x),
    "similarity": lambda x, i: x[:, 0] @ x[:, 0].T @ x[:, 0],
    "rows as time": lambda x, i: ENCODER(x),
    "any row": lambda x, i: x[i[:, 0] % 2],
    "any row by elements": lambda x, i: x.gather(0, i[..., None] % 2),
    "next row": lambda x, i: x[(own(x) + 1) % x.shape[0], i[:, 0]],
    "index that may leave its row": lambda x, i: x.flatten(0, 1)[own(x) * 4 + i[:, 0]],
    "wrong stride": lambda x, i: x.flatten(0, 1)[own(x) * 2],
    "write to any row": lambda x, i: written(x, i[:, 0] % 2, x),
    "write to first row": lambda x, i: written(x, 0, 1.0),
    "interleaved": lambda x, i: x.repeat_interleave(2, 0)[: x.shape[0]],
    "padded": lambda x, i: functional.pad(x, (0, 0, 0, 0, 1, -1)),
    "pooled": lambda x, i: functional.avg_pool1d(x.permute(1, 2, 0), 3, 1, 1).permute(2, 0, 1),
    "branch": lambda x, i: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
}
# A program with a fixed batch size has no other.
BY_BATCH_SIZE = {
    "scale": lambda x, i: x / x.shape[0],
    "column": lambda x, i: TABLE[i].select(2, x.shape[0] % 6),
}


class Outputs(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        self.layers = nn.ModuleList([LSTM, ENCODER])

    def forward(self, x, i):
        return {name: function(x, i) for name, function in self.functions.items()}


def dependent_outputs(model, tmp_path, **options):
    program = offramp.compile(model, backends=["reference"], **options)
    program.save(tmp_path / "model.ofr")
    reasons = _core.dependent_rows_in_file(tmp_path / "model.ofr")
    return [reasons.get(port.name) for port in program.outputs]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("are_independent", [False, True])
def test_pytorch(is_dynamic, are_independent, tmp_path):
    functions = (
        INDEPENDENT if are_independent else DEPENDENT | (BY_BATCH_SIZE if is_dynamic else {})
    )
    rows = 5 if is_dynamic else ROWS
    reasons = dependent_outputs(
        Outputs(functions),
        tmp_path,
        example_inputs=(torch.randn(rows, 4, 6), torch.randint(4, (rows, 4))),
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 2 if is_dynamic else None,
    )
    verdicts = zip(functions, reasons, strict=True)
    assert {name: why for name, why in verdicts if (why is None) != are_independent} == {}


@pytest.mark.parametrize("name", ["swin", "bert", "llama", "unet"])
def test_architectures(name, tmp_path):
    exported = SEEDED[name].export(SEEDED[name].create())
    assert not any(dependent_outputs(exported, tmp_path))


def loop(body, count="three"):
    step = "step (int64 n, bool go, float[batch, 3] a) => (bool on, float[batch, 3] b)"
    return f"y = Loop<body = {step} {{ {body} }}>({count}, yes, x)"


@pytest.mark.parametrize(
    ("nodes", "blamed"),
    [
        (loop("on = Identity(go) b = Mul(a, x)"), None),
        (loop("on = Less(n, three) b = Tanh(a)", count=""), None),
        (loop("on = Identity(go) b = Softmax<axis = 0>(a)"), "Softmax"),
        ("c = Size(x) " + loop("on = Identity(go) b = Tanh(a)", count="c"), "Loop"),
        (loop("b = Add(a, a) m = ReduceMax<keepdims = 0>(b) on = Less(m, big)"), "ReduceMax"),
        ("y = Scan<num_scan_inputs = 1, body = f (a) => (b) { b = Neg(a) }>(x)", "Scan"),
        ("s = Shape(x) t = Transpose(x) y = Reshape(t, s)", "Reshape"),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "DynamicQuantize"),
        ("q = QuantizeLinear(x, big) y = DequantizeLinear(q, big)", None),
    ],
)
def test_onnx(nodes, blamed, tmp_path):
    text = f"(float[batch, 3] x) => (float[batch, 3] y) {{ {nodes} }}"
    (reason,) = dependent_outputs(
        models.model(text, three=3, yes=True, big=np.float32(9)), tmp_path
    )
    assert reason is None if blamed is None else blamed in reason


def test_what_is_proved_of_random_movements_is_so(tmp_path):
    """Axes are merged, split, swapped and summed along at random."""
    random = np.random.default_rng(0)
    shapes = [x for x in itertools.product([1, 2, 3, 4, 6, 8, 12], repeat=3) if np.prod(x) == 48]
    nodes, weights, count = [], {"last": [ROWS, 12]}, 300
    for n in range(count):
        shape, order = shapes[random.integers(len(shapes))], random.permutation(3)
        back = np.argsort(order) if n % 4 else random.permutation(3)
        weights |= {f"shape{n}": shape, f"axis{n}": random.integers(3)}
        nodes.append(
            f"a{n} = Reshape(x, shape{n}) b{n} = Transpose<perm = {order.tolist()}>(a{n}) "
            f"c{n} = CumSum(b{n}, axis{n}) d{n} = Transpose<perm = {back.tolist()}>(c{n}) "
            f"y{n} = Reshape(d{n}, last)"
        )
    outputs = ", ".join(f"y{n}" for n in range(count))
    proto = models.model(f"(float[{ROWS}, 12] x) => ({outputs}) {{ {' '.join(nodes)} }}", **weights)
    reasons = dependent_outputs(proto, tmp_path)
    program, x, order = offramp.load(tmp_path / "model.ofr"), models.floats(ROWS, 12), [2, 0, 0, 1]
    for reason, first, second in zip(reasons, program(x), program(x[order]), strict=True):
        assert reason or np.array_equal(first[order], second)
    assert count / 4 < reasons.count(None) < count * 3 / 4
