"""Float32 models that go wrong if every node and constant is simply made float16."""

from dataclasses import dataclass, field

import numpy as np

from support import models
from support.models import floats

LOWEST = np.finfo(np.float32).min


@dataclass(frozen=True)
class Case:
    model: object
    inputs: dict
    # Operators that the report must, and must not, list as left in float32.
    kept: set = field(default_factory=set)
    narrowed: set = field(default_factory=set)
    needs_samples: bool = False

    def options(self, precision):
        return {"precision": precision} | ({"samples": self.inputs} if self.needs_samples else {})


def scalars(**values):
    return {name: np.float32(value) for name, value in values.items()}


def layer_norm(nodes, **weights):
    text = f"(float[4, 256] x) => (y) {{ {nodes} }}"
    model = models.model(text, scale=floats(256), bias=floats(256, seed=1), **weights)
    return Case(model, {"x": 100 * floats(4, 256)}, narrowed={"layer_norm"})


def attention(masks, *, given="", gain=1, needs_samples=False, weights=None, **inputs):
    text = f"""(float[2, 2, 8, 16] q, float[2, 2, 16, 8] k, float[2, 2, 8, 16] v {given}) => (y) {{
        scores = MatMul(q, k)  {masks}  weights = Softmax(masked)  y = MatMul(weights, v) }}"""
    inputs |= {
        "q": gain * floats(2, 2, 8, 16) / 2,
        "k": gain * floats(2, 2, 16, 8) / 2,
        "v": floats(2, 2, 8, 16, seed=1),
    }
    model = models.model(text, **(weights or {}))
    if needs_samples:
        return Case(model, inputs, {"attention"}, needs_samples=True)
    return Case(model, inputs, narrowed={"attention"})


PADDING = (np.arange(8) < np.array([8, 5])[:, None]).reshape(2, 1, 1, 8)

# Its second item sees no key at all. Its values are alike, so that their weights do not matter.
BLIND = attention(
    "once = Add(scores, first)  masked = Add(once, second)",
    given=", float[2, 1, 1, 8] first, float[2, 1, 1, 8] second",
    first=np.where(PADDING & np.array([1, 0], bool).reshape(2, 1, 1, 1), 0, -6e4).astype("f4"),
    second=np.where(np.array([1, 0]).reshape(2, 1, 1, 1) * PADDING, 0, -6e4).astype("f4"),
)
BLIND.inputs["v"][1] = BLIND.inputs["v"][1, :, :1]

CASES = {
    "layer norm": layer_norm("y = LayerNormalization <epsilon = 1e-12> (x, scale, bias)"),
    "layer norm spelled out": layer_norm(
        """mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Pow(centred, two)
        variance = ReduceMean(square, last)  sum = Add(variance, epsilon)  root = Sqrt(sum)
        normal = Div(centred, root)  scaled = Mul(normal, scale)  y = Add(scaled, bias)""",
        last=[-1],
        **scalars(two=2, epsilon=1e-12),
    ),
    "unit length, of a row of zeros too": Case(
        models.model(
            """(float[2, 256] x) => (y) { r = Relu(x)  length = ReduceL2(r, last)
            held = Max(length, epsilon)  y = Div(r, held) }""",
            last=[-1],
            **scalars(epsilon=1e-12),
        ),
        {"x": floats(2, 256) * np.float32([[300], [0]])},
        {"mul", "reduce_sum", "sqrt", "max", "div"},
    ),
    "a long sum, divided by its length": Case(
        models.model(
            """(float[N] x) => (y) { r = Abs(x)  sum = ReduceSum(r)  shape = Shape(x)
            count = Cast <to = 1> (shape)  y = Div(sum, count) }"""
        ),
        {"x": floats(100_000)},
        {"reduce_sum", "div"},
        {"abs"},
    ),
    "a mask of -1e12": attention(
        "bias = Where(seen, zero, hidden)  masked = Add(scores, bias)",
        given=", bool[2, 1, 1, 8] seen",
        weights=scalars(zero=0, hidden=-1e12),
        seen=PADDING,
    ),
    "a mask by arithmetic": attention(
        """real = Cast <to = 1> (seen)  unseen = Sub(one, real)  bias = Mul(unseen, hidden)
        masked = Add(scores, bias)""",
        given=", int64[2, 1, 1, 8] seen",
        weights=scalars(one=1, hidden=LOWEST),
        seen=PADDING.astype(np.int64),
    ),
    "two masks that hide every key": BLIND,
    "scores that overflow": attention("masked = Identity(scores)", gain=400, needs_samples=True),
    "bounds beyond the range": Case(
        models.model(
            "(float[64] x) => (y) { y = Clip(x, low, high) }", **scalars(low=-0.5, high=-LOWEST)
        ),
        {"x": floats(64)},
        narrowed={"min", "max"},
    ),
    "angles of late positions": Case(
        models.model(
            """(int64[4, 1] at, float[4, 8] x) => (y) { real = Cast <to = 1> (at)
            angles = MatMul(real, rates)  wave = Cos(angles)  y = Mul(x, wave) }""",
            rates=np.geomspace(1, 1e-3, 8, dtype=np.float32)[None],
        ),
        {"at": np.array([[1], [2049], [4099], [7001]]), "x": floats(4, 8)},
        {"matmul", "cos"},
        {"mul"},
    ),
    "angles of times": Case(
        models.model(
            """(float[2, 1] t) => (y) { angles = MatMul(t, rates)  wave = Sin(angles)
            y = Relu(wave) }""",
            rates=np.geomspace(1, 1e-3, 8, dtype=np.float32)[None],
        ),
        {"t": np.float32([[981.3], [2049.7]])},
        {"matmul", "sin"},
        {"relu"},
    ),
    "a divisor beyond the range": Case(
        models.model(
            "(float[64] x) => (y) { small = Div(x, far)  y = Tanh(small) }", **scalars(far=1e5)
        ),
        {"x": 1e4 * floats(64)},
        {"div"},
        {"tanh"},
    ),
    "indices from floats": Case(
        models.model(
            """(float[3] x) => (y) { scaled = Mul(x, width)  whole = Floor(scaled)
            index = Cast <to = 7> (whole)  y = Gather(table, index) }""",
            table=floats(8192),
            **scalars(width=8191),
        ),
        {"x": np.float32([0.3337, 0.7123, 0.9991])},
        {"mul", "floor"},
        {"gather"},
    ),
    "activations that overflow": Case(
        models.model(
            """(float[4, 32] x) => (y) { h = MatMul(x, up)  r = Relu(h)  t = Transpose(r)
            small = MatMul(down, t)  y = Tanh(small) }""",
            up=300 * floats(32, 32),
            down=floats(8, 32) / 5000,
        ),
        {"x": 100 * floats(4, 32)},
        {"matmul", "relu", "transpose"},
        {"tanh"},
        needs_samples=True,
    ),
}
