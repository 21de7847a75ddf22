"""How a Relax module comes in: its parameters, inputs and outputs, and what is refused."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from tvm import relax, tirx, topi
from tvm.relax import op
from tvm.relax.backend.contrib.tensorrt import partition_for_tensorrt
from tvm.relax.frontend import detach_params

import offramp
from relax_cases.modules import module_of, random, run_with_tvm, weight
from relax_cases.programs import onnx_network
from support.checks import TENSORRT, assert_one_engine, assert_same

X, W, B = random(2, 3), random(3, 4), random(4)


def on_cpu(module, **options):
    return offramp.compile(module, backends=["reference"], **options)


def dense():
    return module_of(lambda _, x, w, b: op.add(op.matmul(x, w), b), x=("n", 3), w=(3, 4), b=(4,))


def function_of(body, *parameters, name="main"):
    builder = relax.BlockBuilder()
    with builder.function(name, parameters):
        builder.emit_func_output(body(builder, *parameters))
    return builder.get()


def test_importing_offramp_imports_neither_tvm_nor_onnx():
    script = "import sys, offramp._relax; print(sorted({'tvm', 'onnx'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    "params",
    [
        {"b": B, "w": W},
        [W, B],
        {"main": [tvm.runtime.tensor(W), tvm.runtime.tensor(B)]},
    ],
    ids=["by name", "in order", "by function"],
)
def test_the_caller_gives_parameters(params):
    program = on_cpu(dense(), params=params)
    assert [(port.name, port.shape) for port in program.inputs] == [("x", ("n", 3))]
    assert_same(program.run({"x": X}), [X @ W + B])


def test_parameters_without_values_stay_inputs():
    assert_same([on_cpu(dense(), params={"w": W})(X, b=B)], [X @ W + B])


def test_attached_and_detached_parameters_match_bound_ones():
    inputs = {"x": random(2, 3, 8, 8)}
    attached = onnx_network(keep_params_in_input=True)
    detached, params = detach_params(attached)
    (expected,) = run_with_tvm(onnx_network(), [inputs])
    assert_same(on_cpu(attached).run(inputs), expected)
    assert_same(on_cpu(detached, params=params).run(inputs), expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"weight": W}, r'"weight", which must name one of the parameters \[.x., .w., .b.\]'),
        ({"w": W.T}, 'axis 0 of "w" must be 3, but is 4'),
        ({"w": B}, '"w" must have rank 2, but has rank 1'),
        ({"w": W.astype("float64")}, '"w" must be float32, but is float64'),
        ({"w": "text"}, 'parameter "w": the element type .* is not supported'),
        ([X, X, W, B], "params has 4 values"),
        (W, "params must be a dict by name or a list"),
    ],
)
def test_wrong_parameters_are_refused(params, message):
    with pytest.raises(offramp.Error, match=message):
        on_cpu(dense(), params=params)


def test_a_module_that_tvm_has_partitioned_comes_in_whole():
    bound = relax.transform.BindParams("main", {"w": W, "b": B})(dense())
    module = partition_for_tensorrt(relax.transform.ConvertToDataflow()(bound))
    assert len(module.functions) > 1
    assert_same([on_cpu(module)(X)], [X @ W + B])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_weights_keep_their_type(dtype):
    x, w = X.astype(dtype), W.astype(dtype)
    module = module_of(lambda _, x, w: op.matmul(x, w), x=(dtype, (2, 3)), w=(dtype, (3, 4)))
    expected = (x.astype("float32") @ w.astype("float32")).astype(dtype)
    assert_same([on_cpu(module, params=[tvm.runtime.tensor(w)])(x)], [expected])


def test_a_tensor_can_be_a_shape():
    def body(builder, x, sizes):
        rows, columns = tirx.Var("rows", "int64"), tirx.Var("columns", "int64")
        builder.match_cast(op.tensor_to_shape(sizes), relax.ShapeType([rows, columns]))
        return op.reshape(x, (columns, rows)), op.null_value()

    program = on_cpu(module_of(body, x=("n",), sizes=("int64", (2,))))
    assert_same([program(W.ravel(), np.array([2, 6]))], [W.reshape(6, 2)])


def test_tuples_shapes_and_scalars_pass_as_tensors():
    vector = relax.TensorType([4], "float32")
    rows = tirx.Var("rows", "int64")
    module = function_of(
        lambda _, pair, shape, top: (
            op.broadcast_to(op.clip(pair[0], 0, top), (rows, 4)),
            (shape, pair[1]),
        ),
        relax.Var("pair", relax.TupleType([vector, vector])),
        relax.Var("shape", relax.ShapeType([rows])),
        tirx.Var("top", "float32"),
        name="forward",
    )
    shape = np.array([3])
    inputs = {"pair.0": B, "pair.1": -B, "shape": shape, "top": np.array(0.5, np.float32)}
    outputs = on_cpu(module).run(inputs)
    assert list(outputs) == ["output_0", "output_1", "output_2"]
    assert_same(outputs, [np.tile(B.clip(0, 0.5), (3, 1)), shape, -B])


def test_sizes_of_one_name_are_told_apart_and_formulas_are_checked():
    n, other = tirx.Var("n", "int64"), tirx.Var("n", "int64")
    shapes = {"double": [n * 2], "x": [n], "y": [other]}
    parameters = [relax.Var(name, relax.TensorType(x, "float32")) for name, x in shapes.items()]
    program = on_cpu(function_of(lambda _, *parts: op.concat(parts), *parameters))
    assert_same([program(B, B[:2], B[:3])], [np.concatenate([B, B[:2], B[:3]])])
    with pytest.raises(offramp.Error, match="n"):
        program(B, B[:3], B[:3])


def test_sizes_that_depend_on_data():
    def body(builder, x, bounds):
        count = tirx.Var("count", "int64")
        found = builder.match_cast(op.nonzero(op.nn.relu(x)), relax.TensorType([1, count], "int64"))
        part = op.dynamic_strided_slice(x, *(op.take(bounds, relax.const([i])) for i in range(3)))
        return op.reshape(found, (count,)), part

    x = random(7)
    program = on_cpu(module_of(body, x=(7,), bounds=("int64", (3,))))
    for bounds in [(1, -1, 2), (5, -100, -2), (-100, -100, -1)]:
        expected = [np.flatnonzero(x > 0), x[slice(*bounds)]]
        assert_same(program(x, np.array(bounds)), expected)


def test_remainders_of_floats_fall_back_with_a_reason():
    module = module_of(lambda _, x, y: [op.mod(x, y), op.floor_mod(x, y)], x=(4,), y=(4,))
    program = offramp.compile(module, **TENSORRT)
    assert_same(program(W[0], B), run_with_tvm(module, [{"x": W[0], "y": B}])[0])
    nodes = program.report.to_dict()["nodes"]
    assert ["remainder" in node["reason"] for node in nodes] == [True, True]


def test_the_report_speaks_of_relax():
    def body(builder, x):
        span = tvm.ir.Span(tvm.ir.SourceName("/models/net.py"), 12, 12, 0, 0)
        return builder.emit(relax.Call(tvm.ir.Op.get("relax.nn.relu"), [x], span=span), "hidden")

    program = offramp.compile(module_of(body, x=("n", 3)), **TENSORRT, require_full=True)
    assert_one_engine(program)
    (node,) = program.report.to_dict()["nodes"]
    described = [node[key] for key in ("name", "source_op", "module", "source")]
    assert described == ["hidden", "relax.nn.relu", "main", "net.py:12"]


def with_foreign_attributes(builder, x):
    return relax.Call(tvm.ir.Op.get("relax.exp"), [x], op.nn.softmax(x).attrs)


def blocked_convolution(builder, x):
    blocked = op.reshape(x, (1, 1, 2, 3, 4))
    return op.nn.conv2d(blocked, weight(4, 4, 1, 1), data_layout="NCHW4c")


REFUSED = {
    r"relax\.median is not supported, nor is relax\.unique": lambda _, x: [
        op.median(x),
        op.unique(x),
    ],
    r'node "gv" \(relax\.call_tir\): cannot translate "sum".*\n.*before LegalizeOps': lambda b, x: (
        b.emit_te(topi.sum, x, 1)
    ),
    '"transpose".*another order': lambda b, x: b.emit_te(topi.transpose, x),
    '"reshape".*mixes axes': lambda b, x: b.emit_te(topi.reshape, x, (4, 6)),
    'cannot translate "my_kernel"': lambda _, x: op.call_dps_packed("my_kernel", [x], x.ty),
    r"relax\.layout_transform.*is not a permutation": lambda _, x: op.layout_transform(
        x, lambda n, c, w: (n, c, w // 2, w % 2)
    ),
    "data_layout='NCHW4c' is not supported": blocked_convolution,
    r'relax\.exp.*the attribute "axis" is not supported': with_foreign_attributes,
    "window_size=2 is not supported": lambda _, x: op.nn.attention(
        *[op.expand_dims(x, 0)] * 3, window_size=2
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_translated_is_refused_by_name(message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(module_of(REFUSED[message], x=(2, 3, 4)))


def test_a_gamma_of_the_wrong_size_is_refused():
    # TVM itself refuses one whose type gives it away.
    module = function_of(
        lambda _, x, gamma: op.nn.layer_norm(x, gamma, weight(3), -1),
        relax.Var("x", relax.TensorType([2, 3], "float32")),
        relax.Var("gamma", relax.TensorType(ndim=1, dtype="float32")),
    )
    with pytest.raises(offramp.Error, match=r"layer_norm.*axis 0 of gamma must be 3, but is 1"):
        on_cpu(module, params={"gamma": B[:1]})
    with pytest.raises(offramp.Error):
        on_cpu(module)(X, B[:1])


def test_a_module_needs_one_entry():
    main = dense()["main"]
    functions = {name: main.with_attr("global_symbol", name) for name in ("encode", "decode")}
    with pytest.raises(offramp.Error, match=r"\['decode', 'encode'\]"):
        on_cpu(tvm.IRModule(functions))


def test_a_module_that_is_not_well_formed_is_refused():
    x = relax.Var("x", relax.TensorType([4], "float32"))
    for body in op.exp(x), relax.Call(tvm.ir.GlobalVar("absent"), [x]), relax.Var("y", x.ty):
        with pytest.raises(offramp.Error):
            on_cpu(tvm.IRModule({"main": relax.Function([x], body, x.ty)}))


def test_recursion_is_refused():
    x = relax.Var("x", relax.TensorType([4], "float32"))
    builder = relax.BlockBuilder()
    itself = builder.add_func(relax.Function([x], x, x.ty), "main")
    builder.update_func(itself, relax.Function([x], builder.normalize(itself(x)), x.ty))
    with pytest.raises(offramp.Error, match='"main" calls itself'):
        on_cpu(builder.get())
