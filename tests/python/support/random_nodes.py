"""Proposes nodes for random graphs. A proposal need not be valid."""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto


@dataclass
class Proposal:
    op: str
    inputs: list  # Values of the graph, and anything else as a constant.
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    rounds: bool = False  # Back ends may differ in the last bits of its result.
    steps: bool = False  # A difference in the last bits of an operand could change its result.


class Draw:
    """Random choices about `x`, which is most likely one of the latest values."""

    def __init__(self, random, values):
        self.random = random
        self.values = values
        self.x = values[-min(random.geometric(0.45), len(values))]
        self.shape = self.x.samples[0].shape
        self.dtype = self.x.samples[0].dtype
        self.rank = len(self.shape)

    def of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def axis(self):
        return self.number(-self.rank, max(self.rank - 1, 0))

    def axes(self):
        chosen = self.random.permutation(self.rank)[: self.number(1, 2)]
        return np.array([axis - self.of(0, self.rank) for axis in chosen], np.int64)

    def constant(self, *shape):
        steps = self.random.integers(-4, 5, shape)
        return np.asarray(steps / 4 if self.dtype.kind == "f" else steps, self.dtype)

    def other(self):
        return self.of(*self.values)

    def partner(self):
        tail = self.shape[self.number(0, self.rank) :]
        return self.of(self.other(), self.other(), self.constant(*(self.of(1, n) for n in tail)))


def exact_unary(d):
    return Proposal(d.of("Abs", "Neg", "Relu", "Not"), [d.x])


def smooth_unary(d):
    op = d.of("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Gelu", "Softplus", "Elu", "HardSwish", "Exp")
    return Proposal(op, [d.x], rounds=True)


def step_unary(d):
    return Proposal(d.of("Floor", "Ceil", "Round", "Sign"), [d.x], steps=True)


def binary(d):
    op = d.of("Add", "Sub", "Min", "Max", "Mul", "And", "Xor")
    return Proposal(op, [d.x, d.partner()][:: d.of(1, -1)], rounds=op == "Mul")


def divide(d):
    op = d.of("Div", "Mod")
    divisor = np.asarray(d.of(-3, 2, 3), d.dtype)
    return Proposal(op, [d.x, divisor], rounds=d.dtype.kind == "f")


def compare(d):
    return Proposal(d.of("Less", "Equal", "GreaterOrEqual"), [d.x, d.partner()], steps=True)


def where(d):
    conditions = [value for value in d.values if value.samples[0].dtype == bool]
    return Proposal("Where", [d.of(*conditions), d.x, d.partner()]) if conditions else None


def cast(d):
    narrower = d.of(TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
    to = narrower if d.dtype.kind == "f" else TensorProto.FLOAT
    return Proposal("Cast", [d.x], {"to": to}, steps=True)


def clip(d):
    return Proposal("Clip", [d.x, np.asarray(-1, d.dtype), np.asarray(d.of(0, 2), d.dtype)])


def matmul(d):
    if d.dtype.kind != "f" or d.rank == 0:
        return None
    right = d.of(d.other(), d.constant(d.shape[-1], d.of(3, 8)), d.constant(d.shape[-1]))
    return Proposal("MatMul", [d.x, right], rounds=True)


def softmax(d):
    return Proposal(d.of("Softmax", "LogSoftmax"), [d.x], {"axis": d.axis()}, rounds=True)


def layer_norm(d):
    axis = d.axis()
    inputs = [d.x, d.constant(*d.shape[axis:]), d.constant(*d.shape[axis:])]
    return Proposal("LayerNormalization", inputs, {"axis": axis, "epsilon": 0.5}, rounds=True)


def reduce(d):
    op = d.of("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL1")
    return Proposal(op, [d.x, d.axes()], {"keepdims": d.of(0, 1)}, rounds=op == "ReduceMean")


def arg_extreme(d):
    attributes = {"axis": d.axis(), "select_last_index": d.of(0, 1), "keepdims": d.of(0, 1)}
    return Proposal(d.of("ArgMax", "ArgMin"), [d.x], attributes, steps=True) if d.rank else None


def top_k(d):
    attributes = {"axis": d.axis(), "largest": d.of(0, 1)}
    return Proposal("TopK", [d.x, [d.number(1, 3)]], attributes, outputs=2, steps=True)


def cumulative_sum(d):
    return Proposal("CumSum", [d.x, d.axis()], {"reverse": d.of(0, 1), "exclusive": d.of(0, 1)})


def transpose(d):
    order = d.random.permutation(d.rank).tolist()
    return Proposal("Transpose", [d.x], {"perm": order}) if order else None


def reshape(d):
    return d.of(
        Proposal("Reshape", [d.x, d.of([0, -1], [-1, 2], [0, 2, -1], [0, 0, -1, 2], [-1])]),
        Proposal("Flatten", [d.x], {"axis": d.axis()}),
        Proposal(d.of("Squeeze", "Unsqueeze"), [d.x, [d.axis()]]),
    )


def concat(d):
    return Proposal("Concat", [d.x, d.other(), d.x][: d.number(2, 3)], {"axis": d.axis()})


def split(d):
    return Proposal("Split", [d.x], {"axis": d.axis(), "num_outputs": 2}, outputs=2)


def slice_(d):
    start, end = d.of(-99, -3, -1, 0, 1, 2, 99), d.of(-99, -2, -1, 1, 3, 99)
    return Proposal("Slice", [d.x, [start], [end], [d.axis()], [d.of(1, 1, 2, -1, -3)]])


def pad(d):
    mode, axis = d.of("constant", "edge", "reflect", "wrap"), d.axis()
    # ONNX Runtime reads outside its input when it has to wrap more than once.
    if d.rank == 0 or (mode == "wrap" and any(x.shape[axis] < 2 for x in d.x.samples)):
        return None
    return Proposal("Pad", [d.x, d.numbers(0, 2, 2), d.constant(), [axis]], {"mode": mode})


def repeat(d):
    return d.of(
        Proposal("Tile", [d.x, np.array(d.numbers(1, 2, d.rank), np.int64)]),
        Proposal("Expand", [d.x, [2, *(d.of(1, 1, 3) for _ in d.shape)]]),
    )


def gather(d):
    indices = d.random.integers(-2, 2, d.of((), (3,), (2, 2)))
    return Proposal("Gather", [d.x, indices], {"axis": d.axis()})


def triangle(d):
    return Proposal("Trilu", [d.x, d.number(-2, 2)], {"upper": d.of(0, 1)})


def shape(d):
    return Proposal("Shape", [d.x])


def _window(d):
    count = d.rank - 2
    kernel = d.numbers(1, 3, count)
    pads = [d.number(0, extent - 1) for extent in kernel * 2]
    return {"kernel_shape": kernel, "strides": d.numbers(1, 2, count), "pads": pads}


def convolution(d):
    if not 3 <= d.rank <= 5:
        return None
    op, window, groups = d.of("Conv", "Conv", "ConvTranspose"), _window(d), d.of(1, 1, 2)
    channels = (4, d.shape[1] // groups) if op == "Conv" else (d.shape[1], 2)
    window |= {"group": groups, "dilations": [d.of(1, 1, 2) for _ in range(d.rank - 2)]}
    return Proposal(op, [d.x, d.constant(*channels, *window["kernel_shape"])], window, rounds=True)


def pool(d):
    # Runtimes disagree about a window that is larger than the input.
    if not 3 <= d.rank <= 5 or any(min(x.shape[2:]) < 3 for x in d.x.samples):
        return None
    op, window = d.of("MaxPool", "AveragePool"), _window(d) | {"ceil_mode": d.of(0, 1)}
    if op == "AveragePool":
        window["count_include_pad"] = d.of(0, 1)
    return Proposal(op, [d.x], window, rounds=op == "AveragePool")


DRAWS = [
    *(exact_unary, smooth_unary, step_unary, binary, binary, binary, divide, compare, where, where),
    *(cast, clip, matmul, matmul, softmax, layer_norm, reduce, arg_extreme, top_k, cumulative_sum),
    *(transpose, reshape, concat, concat, split, slice_, pad, repeat, gather, triangle, shape),
    *(convolution, convolution, pool, pool),
]
