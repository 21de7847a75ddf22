"""Model-local functions, which are inlined while importing."""

import numpy as np
import onnx
import onnx.parser
import pytest

import offramp
from support import checks
from support.models import floats

X = floats(2, 3, 4)


def function(text, opset=20, overload=""):
    imports = f'opset_import: ["" : {opset}, "local" : 1]'
    return f'<domain: "local", overload: "{overload}", {imports}> {text}'


def model(nodes, *functions, outputs="y"):
    header = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'
    graph = f"main (float[N,3,4] x) => ({outputs}) {{ {nodes} }}"
    return onnx.parser.parse_model("\n".join([header, graph, *functions]))


def assert_gives(proto, *expected):
    checks.assert_same(offramp.compile(proto, **checks.CPU).run({"x": X}), expected)


def leaky(x, slope):
    return np.where(x < 0, x * np.float32(slope), x)


def test_attributes_come_from_the_call_then_the_default_then_the_operator():
    proto = model(
        """a = local.Outer<rate=0.5>(x)  b = local.Outer(x)  c = local.Bare(x)""",
        function("Outer <rate> (p) => (q) { q = local.Inner<slope: float = @rate>(p) }"),
        function("Inner <slope = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"),
        function("Bare <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"),
        outputs="a, b, c",
    )
    assert_gives(proto, leaky(X, 0.5), leaky(X, 0.25), leaky(X, 0.01))


def test_overloads_and_inputs_that_are_left_out():
    proto = model(
        "a = local.F:floor(x)  b = local.F(x)",
        function("F (p, low) => (q) { q = Clip(p, low) }"),
        function("F (p) => (q) { z = Constant<value_float=0.0>() q = local.F(p, z) }", 20, "floor"),
        outputs="a, b",
    )
    assert_gives(proto, np.maximum(X, 0), X)


def test_a_function_keeps_its_own_opset():
    proto = model("y = local.Old(x)", function("Old (p) => (q) { q = Softmax(p) }", opset=11))
    assert_gives(proto, np.exp(X) / np.exp(X).sum((1, 2), keepdims=True))


def test_a_graph_that_is_passed_in_sees_the_names_of_the_caller():
    proto = model(
        "p = Exp(x)  y = local.Choose<taken = t () => (r) { r = Neg(p) }>(x)",
        function("""Choose <taken> (p) => (q) {
            top = ReduceMax<keepdims=0>(p)
            zero = Constant<value_float=0.0>()
            any = Greater(top, zero)
            q = If<then_branch: graph = @taken, else_branch = f () => (r) { r = Abs(p) }>(any)
        }"""),
    )
    assert_gives(proto, -np.exp(X))


def test_nodes_are_named_after_their_call_and_unused_functions_are_not_read():
    proto = model(
        "[first] h = local.F(x)  [second] y = local.F(h)",
        function("F (p) => (q) { [step] q = Exp(p) }"),
        function("Unused (p) => (q) { q = Unknown(p) }"),
    )
    nodes = offramp.explain(proto, **checks.CPU).to_dict()["nodes"]
    assert [node["name"] for node in nodes] == ["first/step", "second/step"]


def chain(length, calls):
    step = " ".join(f"v{n + 1} = local.F{{}}(v{n})" for n in range(calls))
    links = [
        f"F{n} (v0) => (v{calls}) {{ {step.format(*[n + 1] * calls)} }}" for n in range(length)
    ]
    return [*map(function, links), function(f"F{length} (p) => (q) {{ q = Identity(p) }}")]


PLAIN = "F0 (p) => (q) { q = Neg(p) }"
REFUSALS = {
    '"local.F0" calls itself': [
        function("F0 (p) => (q) { q = local.G(p) }"),
        function("G (p) => (q) { q = local.F0(p) }"),
    ],
    "nest more than 64 deep": chain(100, 1),
    "come to more than 500000 nodes": chain(40, 2),
    'unsupported operator "Unknown"': [function("F0 (p) => (q) { q = Unknown(p) }")],
    'unsupported operator "local.F0"': [function(PLAIN, overload="other")],
    'nothing defines the value "x"': [function("F0 (p) => (q) { q = Add(p, x) }")],
    "takes 0 inputs": [function("F0 () => (q) { q = Constant<value_int=1>() }")],
    "uses opset 99": [function(PLAIN, opset=99)],
    "defined twice": [function(PLAIN), function(PLAIN)],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(model("y = local.F0(x)", *REFUSALS[message]), **checks.CPU)
