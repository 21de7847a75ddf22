"""Whole programs: written in TVMScript, or as TVM's front ends give them."""

import numpy as np
import torch
from onnx import numpy_helper, parser
from tvm import relax, tirx
from tvm.relax import op
from tvm.relax.frontend.onnx import from_onnx
from tvm.relax.frontend.torch import from_exported_program
from tvm.script import ir as script_ir
from tvm.script import relax as script

from relax_cases.modules import CASES, Case, case, random

ONNX_NETWORK = """
<ir_version: 9, opset_import: ["": 18]>
network (float[n, 3, 8, 8] x) => (float[n, 5] y) {
    pads = Constant <value = int64[8] {0, 0, 1, 1, 0, 0, 1, 1}> ()
    low = Constant <value = float {0}> ()
    high = Constant <value = float {6}> ()
    first = Constant <value = int64[1] {0}> ()
    second = Constant <value = int64[1] {1}> ()
    rest = Constant <value = int64[1] {-1}> ()
    padded = Pad <mode = "reflect"> (x, pads)
    features = Conv (padded, kernel, bias)
    normalized = BatchNormalization (features, bias, bias, bias, variance)
    clipped = Clip (normalized, low, high)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (clipped)
    shape = Shape (pooled)
    batch = Slice (shape, first, second)
    target = Concat <axis = 0> (batch, rest)
    flat = Reshape (pooled, target)
    logits = Gemm <transB = 1> (flat, matrix)
    y = Softmax (logits)
}
"""


def onnx_network(**options):
    model = parser.parse_model(ONNX_NETWORK)
    weights = {
        "kernel": random(4, 3, 3, 3),
        "bias": random(4),
        "variance": np.abs(random(4, seed=1)) + 1,
        "matrix": random(5, 64) / 20,
    }
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return from_onnx(model, **options)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Sequential(
            torch.nn.Conv2d(3, 16, 2, 2), torch.nn.BatchNorm2d(16), torch.nn.Hardswish()
        )
        self.layer = torch.nn.TransformerEncoderLayer(
            16, 2, 32, activation="gelu", batch_first=True
        )

    def forward(self, x):
        return self.layer(self.stem(x).flatten(2).transpose(1, 2))[:, 0]


def torch_network():
    torch.manual_seed(0)
    return from_exported_program(torch.export.export(Encoder().eval(), (torch.zeros(2, 3, 4, 4),)))


@script_ir.ir_module
class Scripted:
    @script.function
    def main(x: script.Tensor(("n", 4), "float32")):
        offset = script.mean(x)

        @script.function
        def shifted(y: script.Tensor(("m", 2), "float32")):
            return script.subtract(y, offset)

        with script.dataflow():
            halves = script.split(x, 2, axis=1)
            product = script.multiply(halves[0], halves[1])
            script.output(product)
        return shifted(product)


CASES["scripted"] = Case(
    lambda: Scripted,
    [{"x": random(n, 4)} for n in (1, 3)],
    lambda: relax.transform.LambdaLift()(Scripted),
)
CASES["from_onnx"] = Case(onnx_network, [{"x": random(n, 3, 8, 8)} for n in (1, 3)])
CASES["from_torch"] = Case(torch_network, [{"x": random(2, 3, 4, 4)}])


@case([{"n": 2}, {"n": 5}], x=("n", 4), y=(3, 4))
def calls_and_tuples(builder, x, y):
    rows = tirx.Var("rows", "int64")
    matrix = relax.TensorType([rows, 4], "float32")
    pair = relax.Var("pair", relax.TupleType([matrix, matrix]))
    inner = relax.BlockBuilder()
    with inner.function("blend", [pair], private=True):
        total = inner.emit(op.add(pair[0], pair[1]))
        inner.emit_func_output((op.reshape(total, (rows * 2, 2)), (op.exp(pair[1]),)))
    blend = builder.add_func(inner.get()["blend"], "blend")
    first = builder.emit(relax.Call(blend, [relax.Tuple([x, op.abs(x)])]))
    second = builder.emit(relax.Call(blend, [relax.Tuple([y, y])]))
    return op.concat([first[0], second[0]]), first[1], x


@case([{"n": 1}, {"n": 2}, {"n": 3}], x=("n", 4))
def branches(builder, x):
    def either(condition):
        return builder.emit(relax.If(condition, op.exp(x), op.negative(x)))

    positive = builder.emit(op.greater(op.sum(x), relax.const(0.0)))
    return either(positive), either(op.logical_not(positive)), either(x.ty.shape[0] > 1)
