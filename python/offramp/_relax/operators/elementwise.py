"""Arithmetic, comparisons, activations and changes of type."""

from typing import Any

from offramp._core import Error
from offramp._relax.graph import Graph, Operand, Tensor, is_float
from offramp._relax.site import Site, Translator
from offramp._relax.values import Value


def direct(op: str, **attributes: Any) -> Translator:
    """For an operator whose arguments mean what ONNX's do."""

    def translate(graph: Graph, site: Site) -> str:
        return graph.emit(op, *map(site.tensor, range(site.argument_count)), **attributes)

    return translate


def rounding(op: str) -> Translator:
    def translate(graph: Graph, site: Site) -> Operand:
        x = site.tensor(0)
        return graph.emit(op, x) if is_float(x.dtype) else x

    return translate


def trunc(graph: Graph, site: Site) -> Operand:
    x = site.tensor(0)
    if not is_float(x.dtype):
        return x
    negative = graph.emit("Less", x, graph.constant(0, x.dtype))
    return graph.emit("Where", negative, graph.emit("Ceil", x), graph.emit("Floor", x))


def as_float(graph: Graph, x: Tensor) -> Operand:
    return x if is_float(x.dtype) else graph.cast(x, "float32")


def classify(op: str) -> Translator:
    return lambda graph, site: graph.emit(op, as_float(graph, site.tensor(0)))


def is_finite(graph: Graph, site: Site) -> str:
    x = as_float(graph, site.tensor(0))
    return graph.emit("Not", graph.emit("Or", graph.emit("IsInf", x), graph.emit("IsNaN", x)))


def rsqrt(graph: Graph, site: Site) -> str:
    return graph.emit("Reciprocal", graph.emit("Sqrt", site.tensor(0)))


def square(graph: Graph, site: Site) -> str:
    return graph.emit("Mul", site.tensor(0), site.tensor(0))


def floor_divide(graph: Graph, site: Site) -> str:
    x, y = site.tensor(0), site.tensor(1)
    quotient = graph.emit("Div", x, y)
    if is_float(x.dtype):
        return graph.emit("Floor", quotient)
    # Truncating has rounded up just where the two kinds of remainder differ.
    agree = graph.emit("Equal", graph.emit("Mod", x, y), graph.emit("Mod", x, y, fmod=1))
    return graph.emit("Sub", quotient, graph.cast(graph.emit("Not", agree), x.dtype))


def log_add_exp(graph: Graph, site: Site) -> str:
    terms = (graph.emit("Exp", site.tensor(index)) for index in range(2))
    return graph.emit("Log", graph.emit("Add", *terms))


def not_equal(graph: Graph, site: Site) -> str:
    return graph.emit("Not", graph.emit("Equal", site.tensor(0), site.tensor(1)))


def logical(op: str) -> Translator:
    def translate(graph: Graph, site: Site) -> str:
        truths = (graph.cast(site.tensor(index), "bool") for index in range(site.argument_count))
        return graph.cast(graph.emit(op, *truths), site.dtype)

    return translate


def clip(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    low, high = (graph.cast(site.scalar(index), x.dtype) for index in (1, 2))
    # Unlike in ONNX's Clip, the lower bound wins over an upper one that is below it.
    return graph.emit("Max", graph.emit("Min", x, high), low)


def leaky_relu(graph: Graph, site: Site) -> str:
    return graph.emit("LeakyRelu", site.tensor(0), alpha=site.attribute("alpha"))


def prelu(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    slopes = graph.along_axis(site.tensor(1), x.axis(site.attribute("axis")), x.rank)
    return graph.emit("PRelu", x, slopes)


def softplus(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    beta = graph.constant(site.attribute("beta"), x.dtype)
    scaled = graph.emit("Mul", x, beta)
    linear = graph.emit("Greater", scaled, graph.constant(site.attribute("threshold"), x.dtype))
    return graph.emit("Where", linear, x, graph.emit("Div", graph.emit("Softplus", scaled), beta))


def dropout(graph: Graph, site: Site) -> Value:
    site.ignore("rate")  # Relax drops nothing outside of training.
    x = site.tensor(0)
    return x, graph.full(graph.extents(x), 1, x.dtype)


def astype(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    if x.dtype != site.dtype and site.dtype.startswith(("float8", "float4")):
        raise Error(f"a cast to {site.dtype} is not supported, since TVM's overflows differently")
    return graph.cast(x, site.dtype)


def quantization_parameters(graph: Graph, site: Site, quantized: str) -> list[str]:
    """The scale in float32 and the zero point, both scalars or both vectors."""
    scale, zero = site.tensor(1), site.tensor(2)
    if zero.dtype != quantized or is_float(quantized):
        raise Error(f"a zero point of {zero.dtype} for data of {quantized} is not supported")
    parameters = [graph.cast(scale, "float32"), zero.name]
    if {*scale.shape, *zero.shape} <= {1}:
        return [graph.reshape(x, []) for x in parameters]
    channels = graph.sizes([graph.extent(site.tensor(0), site.attribute("axis"))])
    return [graph.emit("Expand", x, channels) for x in parameters]


def quantize(graph: Graph, site: Site) -> str:
    scale, zero = quantization_parameters(graph, site, site.dtype)
    x = site.tensor(0)
    scale = graph.cast(scale, x.dtype)
    return graph.emit("QuantizeLinear", x, scale, zero, axis=site.attribute("axis"))


def dequantize(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    site.choice("out_dtype", {"float32": None})
    parameters = quantization_parameters(graph, site, x.dtype)
    return graph.emit("DequantizeLinear", x, *parameters, axis=site.attribute("axis"))


OPERATORS: dict[str, Translator] = {
    "abs": direct("Abs"),
    "acos": direct("Acos"),
    "acosh": direct("Acosh"),
    "asin": direct("Asin"),
    "asinh": direct("Asinh"),
    "atan": direct("Atan"),
    "atanh": direct("Atanh"),
    "bitwise_not": direct("BitwiseNot"),
    "ceil": rounding("Ceil"),
    "cos": direct("Cos"),
    "cosh": direct("Cosh"),
    "erf": direct("Erf"),
    "exp": direct("Exp"),
    "floor": rounding("Floor"),
    "isfinite": is_finite,
    "isinf": classify("IsInf"),
    "isnan": classify("IsNaN"),
    "log": direct("Log"),
    "logical_not": logical("Not"),
    "negative": direct("Neg"),
    "round": rounding("Round"),
    "rsqrt": rsqrt,
    "sigmoid": direct("Sigmoid"),
    "sign": direct("Sign"),
    "sin": direct("Sin"),
    "sinh": direct("Sinh"),
    "sqrt": direct("Sqrt"),
    "square": square,
    "tan": direct("Tan"),
    "tanh": direct("Tanh"),
    "trunc": trunc,
    "add": direct("Add"),
    "bitwise_and": direct("BitwiseAnd"),
    "bitwise_or": direct("BitwiseOr"),
    "bitwise_xor": direct("BitwiseXor"),
    "divide": direct("Div"),
    "floor_divide": floor_divide,
    "floor_mod": direct("Mod"),
    "left_shift": direct("BitShift", direction="LEFT"),
    "log_add_exp": log_add_exp,
    "logical_and": logical("And"),
    "logical_or": logical("Or"),
    "logical_xor": logical("Xor"),
    "maximum": direct("Max"),
    "minimum": direct("Min"),
    "mod": direct("Mod", fmod=1),
    "multiply": direct("Mul"),
    "power": direct("Pow"),
    "right_shift": direct("BitShift", direction="RIGHT"),
    "subtract": direct("Sub"),
    "equal": direct("Equal"),
    "greater": direct("Greater"),
    "greater_equal": direct("GreaterOrEqual"),
    "less": direct("Less"),
    "less_equal": direct("LessOrEqual"),
    "not_equal": not_equal,
    "nn.dropout": dropout,
    "nn.gelu": direct("Gelu"),
    "nn.gelu_tanh": direct("Gelu", approximate="tanh"),
    "nn.leakyrelu": leaky_relu,
    "nn.prelu": prelu,
    "nn.relu": direct("Relu"),
    "nn.selu": direct("Selu"),
    "nn.silu": direct("Swish"),
    "nn.softplus": softplus,
    "astype": astype,
    "clip": clip,
    "dequantize": dequantize,
    "quantize": quantize,
    "where": direct("Where"),
    "wrap_param": astype,
}
