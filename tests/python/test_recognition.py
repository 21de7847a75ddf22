"""Patterns that the passes find, and near misses that they must leave, judged by ONNX Runtime."""

import json
import re

import numpy as np
import pytest

import offramp
from offramp import _core
from support import checks, models

LOWEST = np.finfo(np.float32).min
NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "three": 3,
    "scale": 0.3,
    "cap": 2,
    "hidden": -np.inf,
    "lowest": LOWEST,
    "low": -1e4,
    "root2": 2**0.5,
    "cubic": 0.044715,
    "slope": (2 / np.pi) ** 0.5,
}


def model(inputs, nodes, outputs="float y", **weights):
    """The nodes may use `NUMBERS`, and a name such as `i2_3` for the integers [2, 3]."""
    dtype = np.float16 if "float16" in outputs else np.float32
    for name in set(re.findall(r"\w+", nodes)):
        if name in NUMBERS:
            weights[name] = dtype(NUMBERS[name])
        elif re.fullmatch(r"i\d[\d_]*", name):
            weights[name] = np.array(name[1:].split("_"), np.int64)
    outputs = re.sub(r"(float\d*) ", r"\1[] ", outputs)
    return models.model(f"({inputs}) => ({outputs}) {{ {nodes} }}", **weights)


def optimized(proto, **options):
    """The nodes, each as its operator with its fields, and the types of its operands."""
    text = _core.optimized_text(proto.SerializeToString(), json.dumps(options))
    types = dict(re.findall(r"(%\d+) = (?:constant |.*? : )(\w+\[.*?\])", text))
    nodes = re.findall(r"= (\w+(?:\{.*?\})?)\((%[^)]*)\)", text)
    return [(op, [types[name] for name in operands.split(", ")]) for op, operands in nodes]


def find(nodes, name):
    return [node for node in nodes if node[0].startswith(name)]


def with_blind_rows(inputs):
    """The second sample's masks hide every key."""
    for name, x in inputs.items():
        if name in ("seen", "bias"):
            x[1] = False if name == "seen" else -np.inf
    return inputs


def checked(proto, **tolerances):
    """The optimized nodes, once the values have been compared."""
    program = offramp.compile(proto, backends=["reference"])
    for sizes in ({"n": 5, "past": 2}, {"n": 1, "past": 4}):
        inputs = with_blind_rows(models.seeded_inputs(proto, **sizes))
        checks.assert_same(program.run(inputs), checks.onnx_runtime(proto, inputs), **tolerances)
    return optimized(proto)


def only_attention(proto, **tolerances):
    nodes = checked(proto, **tolerances)
    assert not find(nodes, "softmax")
    (attention,) = find(nodes, "attention")
    return attention


QKV = "float[2,4,5,8] q, float[2,4,5,8] k, float[2,4,5,8] v"
TURNED = "t = Transpose<perm=[0,1,3,2]>(k) "
PRODUCT = TURNED + "s = MatMul(q, t) "
WEIGH = " p = Softmax<axis=-1>(m) y = MatMul(p, v)"
GUARDED = " p = Softmax<axis=-1>(m) nan = IsNaN(p) g = Where(nan, zero, p) y = MatMul(g, v)"
CAUSAL = np.tril(np.ones((5, 5), bool))

SCALES = {
    "on the scores": PRODUCT + "m = Mul(scale, s)",
    "by division": PRODUCT + "m = Div(s, three)",
    "on the query": TURNED + "a = Mul(q, scale) m = MatMul(a, t)",
    "before the transpose": "a = Mul(k, scale) t = Transpose<perm=[0,1,3,2]>(a) m = MatMul(q, t)",
    "on both, with merged heads": """
        r = Reshape(k, i8_5_8) u = Transpose<perm=[0,2,1]>(r) t = Reshape(u, i2_4_8_5)
        a = Mul(q, scale) b = Mul(t, scale) m = MatMul(a, b)""",
    "capped": PRODUCT + "a = Mul(s, scale) b = Div(a, cap) c = Tanh(b) m = Mul(c, cap)",
}


@pytest.mark.parametrize("scores", SCALES.values(), ids=SCALES)
def test_attention_takes_its_scale(scores):
    ((op, _),) = checked(model(QKV, scores + WEIGH))
    assert op.startswith("attention")


@pytest.mark.parametrize(
    ("query", "key", "value"),
    [
        ("5,8", "8,6", "6,3"),
        ("2,5,8", "2,8,6", "2,6,3"),
        ("2,4,5,8", "2,1,8,6", "2,1,6,3"),
        ("2,4,5,8", "1,4,8,6", "2,1,6,3"),
        ("1,1,5,8", "2,4,8,6", "2,4,6,3"),
        ("2,3,4,5,8", "2,3,1,8,6", "1,3,1,6,3"),
        ("n,4,n,8", "n,4,8,past", "n,4,past,3"),
    ],
)
def test_attention_of_any_rank(query, key, value):
    inputs = f"float[{query}] q, float[{key}] k, float[{value}] v"
    only_attention(model(inputs, "m = MatMul(q, k)" + WEIGH))


def test_a_mask_for_each_window():
    nodes = """a = Add(s, heads) b = Reshape(a, i1_2_4_5_5) c = Add(b, windows)
               m = Reshape(c, i2_4_5_5)"""
    weights = {"heads": models.floats(4, 5, 5), "windows": models.floats(2, 1, 5, 5)}
    op, _ = only_attention(model(QKV, PRODUCT + nodes + WEIGH, **weights))
    assert "finite_mask=true" in op


def test_a_mask_between_products_of_rank_3():
    nodes = """a = Reshape(q, i8_5_8) b = Reshape(k, i8_5_8) t = Transpose<perm=[0,2,1]>(b)
               s = MatMul(a, t) c = Reshape(s, i2_4_5_5) d = Add(c, bias) m = Reshape(d, i8_5_5)
               p = Softmax<axis=-1>(m) w = Reshape(v, i8_5_8) y = MatMul(p, w)"""
    _, operands = only_attention(model(QKV + ", float[2,1,1,5] bias", nodes))
    assert operands[3] == "float32[2, 1, 1, 5]"


MASKS = {
    "added": "m = Add(s, bias)",
    "two added": "a = Add(bias, s) m = Add(a, other)",
    "chosen": "m = Where(seen, s, hidden)",
    "filled": "unseen = Not(seen) m = Where(unseen, hidden, s)",
    "filled with the lowest": "m = Where(seen, s, lowest)",
    "filled with a low number": "m = Where(seen, s, low)",
    "chosen twice": "a = Where(seen, s, hidden) m = Where(causal, a, hidden)",
    "the lowest, then added": "a = Where(seen, s, lowest) m = Add(a, other)",
    "a low number, then added": "a = Where(seen, s, low) m = Add(a, other)",
    "added, then chosen": "a = Add(s, other) m = Where(seen, a, hidden)",
    "causal and padded": "a = And(causal, seen) b = Where(a, zero, hidden) m = Add(s, b)",
    "causal and padded, finite": "a = And(causal, seen) b = Where(a, zero, lowest) m = Add(s, b)",
}
MASKED = QKV + ", bool[2,1,1,5] seen, float[2,1,5,5] bias, float[4,5,5] other"


@pytest.mark.parametrize("ending", [WEIGH, GUARDED], ids=["bare", "guarded"])
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_a_query_that_sees_no_key_gets_what_the_model_gives(mask, ending):
    only_attention(model(MASKED, PRODUCT + mask + ending, causal=CAUSAL))


@pytest.mark.parametrize("fill", ["hidden", "lowest"])
def test_attention_over_no_keys_gives_zeros(fill):
    inputs = "float[2,5,8] q, float[2,8,n] k, float[2,n,3] v, bool[2,1,n] seen"
    proto = model(inputs, f"s = MatMul(q, k) m = Where(seen, s, {fill})" + WEIGH)
    only_attention(proto)
    y = offramp.compile(proto, **checks.CPU)(**models.seeded_inputs(proto, n=0))
    checks.assert_same([y], [np.zeros((2, 5, 3), np.float32)])


def test_biases_that_are_added_in_float32_do_not_overflow():
    nodes = """a = Cast<to=1>(s) b = Cast<to=1>(first) c = Cast<to=1>(second) d = Add(a, b)
               m = Add(d, c) p = Softmax<axis=-1>(m) h = Cast<to=10>(p) y = MatMul(h, v)"""
    inputs = f"{QKV}, float[5,5] first, float[5,5] second".replace("float", "float16")
    proto = model(inputs, PRODUCT + nodes, "float16 y")
    low = np.full((5, 5), -60000, np.float16)
    feed = models.seeded_inputs(proto) | {"first": low, "second": low}
    actual = offramp.compile(proto, backends=["reference"]).run(feed)
    checks.assert_same(actual, checks.onnx_runtime(proto, feed), atol=2e-2)


@pytest.mark.parametrize(
    ("mask", "look_ahead", "stays"),
    [
        (np.zeros((5, 5)), -1, False),
        (np.where(CAUSAL, 0, -np.inf), 0, False),
        (np.where(CAUSAL, 0, LOWEST), 0, False),
        (np.where(CAUSAL, 0, -1e4), 0, False),
        (np.where(CAUSAL, 0, -5), -1, True),
        (np.where(CAUSAL, np.eye(5), LOWEST), -1, True),
        (np.where(CAUSAL.T, 0, LOWEST), -1, True),
        (np.where(np.tril(CAUSAL, -1), 0, LOWEST), -1, True),
        (np.where(np.tril(CAUSAL, -1), 0, -np.inf), -1, True),
        (np.where(np.triu(CAUSAL, -2), 0, LOWEST), -1, True),
        (np.where(CAUSAL[0], 0, LOWEST), -1, True),
        (np.where([[CAUSAL], [CAUSAL.T]], 0, LOWEST), -1, True),
    ],
)
def test_constant_masks(mask, look_ahead, stays):
    proto = model(QKV, PRODUCT + "m = Add(s, mask)" + WEIGH, mask=mask.astype(np.float32))
    op, operands = only_attention(proto)
    assert (f"look_ahead={look_ahead}," in op, len(operands) == 4) == (True, stays)


POSITIONS = """
    k = Concat<axis=2>(old, q) v = Identity(k)
    first = Constant<value_int=0>() step = Constant<value_int=1>() third = Constant<value_int=2>()
    old_shape = Shape(old) start = Gather(old_shape, third)
    new_shape = Shape(k) end = Gather(new_shape, third)
    range = Range(start, end, step) rows = Unsqueeze(range, i1) columns = Range(first, end, step)
"""


@pytest.mark.parametrize(
    ("mask", "look_ahead", "stays"),
    [
        ("c = LessOrEqual(columns, rows) b = Where(c, zero, lowest)", 0, False),
        ("c = Greater(columns, rows) b = Where(c, hidden, zero)", 0, False),
        ("c = GreaterOrEqual(rows, first) b = Where(c, zero, hidden)", -1, False),
        ("c = Less(columns, rows) b = Where(c, zero, lowest)", -1, True),
        ("c = LessOrEqual(rows, columns) b = Where(c, zero, lowest)", -1, True),
        ("c = Greater(columns, first) b = Where(c, zero, lowest)", -1, True),
    ],
)
def test_masks_made_of_positions_at_any_length(mask, look_ahead, stays):
    nodes = POSITIONS + PRODUCT + mask + " m = Add(s, b)" + WEIGH
    op, operands = only_attention(model("float[2,4,n,8] q, float[2,4,past,8] old", nodes))
    assert (f"look_ahead={look_ahead}," in op, len(operands) == 4) == (True, stays)


@pytest.mark.parametrize(("spread", "key_heads"), [("i2_2_1_5_8", 2), ("i2_1_2_5_8", 4)])
def test_heads_are_shared_if_neighbours_repeat(spread, key_heads):
    nodes = "".join(
        f"{x}1 = Reshape({x}0, {spread}) {x}2 = Expand({x}1, i2_2_2_5_8)"
        f" {x} = Reshape({x}2, i2_4_5_8) "
        for x in "kv"
    )
    inputs = "float[2,4,5,8] q, float[2,2,5,8] k0, float[2,2,5,8] v0"
    _, operands = only_attention(model(inputs, nodes + TURNED + "m = MatMul(q, t)" + WEIGH))
    assert operands[1:] == [f"float32[2, {key_heads}, 5, 8]"] * 2


def test_a_softmax_in_float32():
    nodes = "m = Cast<to=1>(s) p = Softmax<axis=-1>(m) n = Cast<to=10>(p) y = MatMul(n, v)"
    only_attention(model(QKV.replace("float", "float16"), PRODUCT + nodes, "float16 y"), atol=1e-2)


NOT_ATTENTION = {
    "over the queries": ("p = Softmax<axis=2>(s) y = MatMul(p, v)", "float y"),
    "weights that are returned": ("m = Mul(s, scale)" + WEIGH, "float y, float p"),
    "scores that are returned": ("m = Mul(s, scale)" + WEIGH, "float y, float s"),
    "a scale after the mask": ("a = Add(s, other) m = Mul(a, scale)" + WEIGH, "float y"),
    "a fill that hides nothing": ("m = Where(seen, s, one)" + WEIGH, "float y"),
    "two fills": ("a = Where(seen, s, low) m = Where(seen, a, hidden)" + WEIGH, "float y"),
    "transposed scores": ("m = Transpose<perm=[0,1,3,2]>(s)" + WEIGH, "float y"),
    "another guard": ("m = Add(s, bias)" + GUARDED.replace("zero", "one"), "float y"),
}


@pytest.mark.parametrize(("nodes", "outputs"), NOT_ATTENTION.values(), ids=NOT_ATTENTION)
def test_near_misses_of_attention(nodes, outputs):
    assert not find(checked(model(MASKED, PRODUCT + nodes, outputs), atol=1e-2), "attention")


ERF = "a = Div(x, root2) e = Erf(a) "
TANH = "c = Mul(b, cubic) d = Add(x, c) f = Mul(slope, d) e = Tanh(f) "
HALF_LAST = "g = Add(e, one) h = Mul(x, g) y = Mul(h, half)"
GELUS = {
    "erf": (ERF + HALF_LAST, "false"),
    "half first": (ERF + "g = Add(one, e) h = Mul(half, x) y = Mul(g, h)", "false"),
    "multiplied out": (ERF + "g = Mul(e, half) h = Add(g, half) y = Mul(x, h)", "false"),
    "power": ("b = Pow(x, three) " + TANH + HALF_LAST, "true"),
    "products": ("a = Mul(x, x) b = Mul(a, x) " + TANH + HALF_LAST, "true"),
    "factored": (
        """a = Mul(x, cubic) b = Mul(a, x) c = Add(one, b) d = Mul(x, slope) f = Mul(d, c)
           e = Tanh(f) """
        + HALF_LAST,
        "true",
    ),
}


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(("nodes", "tanh"), GELUS.values(), ids=GELUS)
def test_gelu(nodes, tanh, dtype):
    atol = 2e-3 if dtype == "float16" else 1e-5
    ((op, _),) = checked(model(f"{dtype}[n,16] x", nodes, f"{dtype} y"), atol=atol)
    assert op == f"gelu{{tanh={tanh}}}"


@pytest.mark.parametrize(
    "nodes",
    [
        ERF.replace("root2", "cap") + HALF_LAST,
        ERF + HALF_LAST.replace("half", "scale"),
        ERF + HALF_LAST.replace("(x", "(z"),
        ERF + HALF_LAST.replace("Add", "Sub"),
        ERF.replace("Erf", "Tanh") + HALF_LAST,
        "b = Pow(x, cap) " + TANH + HALF_LAST,
        "b = Pow(z, three) " + TANH + HALF_LAST,
    ],
)
def test_near_misses_of_gelu(nodes):
    assert not find(checked(model("float[n,16] x, float[n,16] z", nodes)), "gelu")


NORM = """m = ReduceMean(x, i1) c = Sub(x, m) s = Mul(c, c) v = ReduceMean(s, i1)
          e = Add(v, cubic) r = Sqrt(e) normal = Div(c, r) """


@pytest.mark.parametrize(
    ("nodes", "outputs", "count"),
    [
        ("a = Mul(normal, w) y = Add(b, a)", "float y", 1),
        ("a = Add(normal, b) y = Mul(a, w)", "float y", 2),
        ("a = Mul(normal, w) y = Mul(a, b)", "float y", 2),
        ("y = Mul(normal, rows)", "float y", 2),
        ("y = Mul(normal, w)", "float y, float normal", 2),
    ],
)
def test_a_norm_takes_its_scale_and_then_its_bias(nodes, outputs, count):
    weights = {"w": models.floats(8), "b": models.floats(8, seed=1), "rows": models.floats(3, 1)}
    assert len(checked(model("float[3,8] x", NORM + nodes, outputs, **weights))) == count


def test_a_norm_takes_the_casts_around_it():
    nodes = """f = Cast<to=1>(x) s = Mul(f, f) v = ReduceMean(s, i1) e = Add(v, epsilon)
               r = Sqrt(e) d = Div(f, r) h = Cast<to=10>(d) y = Mul(w, h)"""
    weights = {"w": models.floats(8, dtype=np.float16), "epsilon": np.float32(1e-6)}
    ((op, _),) = checked(model("float16[n,8] x", nodes, "float16 y", **weights))
    assert op.startswith("rms_norm")


PROJECTIONS = {
    name: models.floats(*shape, seed=seed)
    for seed, (name, shape) in enumerate(
        {"u": (8, 8), "v": (8, 16), "w": (8, 8), "odd": (8, 3), "a": (8,), "b": (16,)}.items()
    )
}


@pytest.mark.parametrize(
    ("nodes", "products", "sums"),
    [
        ("f = MatMul(x, u) y = Add(f, a) g = MatMul(x, v) z = Add(b, g) t = MatMul(x, w)", 1, 1),
        ("t = MatMul(x, u) y = Add(t, a) z = MatMul(x, v)", 1, 1),
        ("y = MatMul(x, u) z = MatMul(x, v) t = MatMul(y, u)", 3, 0),
        ("y = MatMul(x, u) z = MatMul(x, odd) t = MatMul(y, w)", 3, 0),
    ],
    ids=["biases", "read before its bias", "a shared weight", "an odd width"],
)
def test_products_of_one_operand_merge(nodes, products, sums):
    nodes = checked(model("float[n,8] x", nodes, "float y, float z, float t", **PROJECTIONS))
    assert (len(find(nodes, "matmul")), len(find(nodes, "binary"))) == (products, sums)


# The inputs, the nodes, and the operator that the one called "it" has by itself.
ABSORBED = {
    "attention": (QKV, PRODUCT + "[it] p = Softmax<axis=-1>(s) y = MatMul(p, v)", "softmax"),
    "its scale": (QKV, TURNED + "[it] r = Mul(q, scale) m = MatMul(r, t)" + WEIGH, "mul"),
    "gelu": ("float[3,8] x", ERF.replace("e =", "[it] e =") + HALF_LAST, "erf"),
    "a norm": ("float[3,8] x", NORM.replace(" r =", " [it] r =") + "y = Neg(normal)", "sqrt"),
    "its bias": ("float[3,8] x", NORM + "[it] y = Add(normal, a)", "add"),
    "a product": ("float[3,8] x", "f = MatMul(x, u) [it] g = MatMul(x, w) y = Mul(f, g)", "matmul"),
    "a product's bias": (
        "float[3,8] x",
        "f = MatMul(x, u) [it] g = Add(f, a) h = MatMul(x, w) y = Mul(g, h)",
        "add",
    ),
    "a batch norm": (
        "float[2,8,4] x",
        "c = Conv(x, filters) [it] y = BatchNormalization(c, a, a, a, variance)",
        "batch_norm",
    ),
}


def absorbing(name):
    inputs, nodes, op = ABSORBED[name]
    weights = PROJECTIONS | {"filters": models.floats(8, 8, 1), "variance": np.ones(8, np.float32)}
    used = set(re.findall(r"\w+", nodes)) - set(re.findall(r"(\w+) =", nodes) + inputs.split())
    return model(inputs, nodes, **{key: weights[key] for key in used & set(weights)}), op


@pytest.mark.parametrize("name", ABSORBED)
def test_a_node_that_an_option_names_is_not_absorbed(name, capfd):
    proto, op = absorbing(name)
    report = offramp.explain(proto, precision="fp16", fp32_nodes=["it"]).to_dict()
    assert [node["op"] for node in report["kept_in_fp32"] if "pinned" in node["reason"]] == [op]
    program = offramp.compile(proto, **checks.CPU, fallback_nodes=["it"])
    forced = [node for node in program.report.to_dict()["nodes"] if "forced" in node["reason"]]
    assert {node["source"] for node in forced} == {"it"}
    assert "matches no node" not in capfd.readouterr().err
    inputs = models.seeded_inputs(proto)
    checks.assert_same(program.run(inputs), checks.onnx_runtime(proto, inputs))


@pytest.mark.parametrize("name", ABSORBED)
def test_a_pattern_that_is_named_as_a_whole_is_still_found(name):
    proto, _ = absorbing(name)
    for index, node in enumerate(proto.graph.node):
        node.name = f"/block/{index}"
    assert optimized(proto, fallback_modules=["block"]) == optimized(proto)


def test_of_three_products_only_the_one_that_is_named_stays_in_floats():
    nodes = "[first] y = MatMul(x, u) [second] z = MatMul(x, v) t = MatMul(x, w)"
    proto = model("float[n,8] x", nodes, "float y, float z, float t", **PROJECTIONS)
    report = offramp.explain(proto, precision="int4", float_nodes=["second"]).to_dict()
    names = [[node["name"] for node in report[key]] for key in ("quantized", "kept_in_float")]
    assert names == [["first"], ["second"]]


def heads_from(start, name):
    return f"""{name}1 = Slice(x, i{start}, i{start + 16}, i2) {name}2 = Reshape({name}1, i2_5_2_8)
               {name} = Transpose<perm=[0,2,1,3]>({name}2) """


@pytest.mark.parametrize(
    ("nodes", "transposes"),
    [
        (heads_from(0, "y") + heads_from(16, "z") + heads_from(32, "t"), 1),
        (heads_from(0, "y") + heads_from(12, "z") + heads_from(32, "t"), 3),
        (heads_from(0, "y") + heads_from(16, "z") + "t = Relu(x)", 2),
        (
            """a = Reshape(x, i2_5_3_2_8) b = Transpose<perm=[2,0,3,1,4]>(a)
               c, d, e = Split<num_outputs=3>(b)
               y = Squeeze(c, i0) z = Squeeze(d, i0) t = Squeeze(e, i0)""",
            1,
        ),
    ],
    ids=["slices", "within a head", "not all of it", "an axis of three"],
)
def test_heads_are_split_together(nodes, transposes):
    nodes = checked(model("float[2,5,48] x", nodes, "float y, float z, float t"))
    shapes = [operands for _, operands in find(nodes, "transpose")]
    assert shapes == [[f"float32[2, 5, {6 if transposes == 1 else 2}, 8]"]] * transposes


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize(
    "mask",
    [
        "m = Identity(s)",
        "m = Where(causal, s, hidden)",
        "m = Where(seen, s, hidden)",
        "b = Where(seen, zero, low) m = Add(s, b)",
    ],
    ids=["no mask", "causal", "padded", "padded with a bias"],
)
def test_tensorrt_runs_attention_as_one_kernel(mask, key_heads, tmp_path):
    counts = {"q": 4, "k0": key_heads, "v0": key_heads}
    weights = {"causal": np.tril(np.ones((64, 64), bool))}
    nodes = ""
    for seed, (x, heads) in enumerate(counts.items()):
        weights[f"{x}_w"] = models.floats(64, heads * 32, seed=seed, dtype=np.float16) / 8
        nodes += f"""{x}_a = MatMul(x, {x}_w) {x}_b = Reshape({x}_a, i2_64_{heads}_32)
                     {x} = Transpose<perm=[0,2,1,3]>({x}_b) """
    for x in "kv":
        nodes += f"""{x}1 = Unsqueeze({x}0, i2) {x}2 = Expand({x}1, i1_1_{4 // key_heads}_1_1)
                     {x} = Reshape({x}2, i2_4_64_32) """
    nodes += TURNED + "a = MatMul(q, t) s = Mul(a, scale) " + mask + GUARDED
    proto = model("float16[2,64,64] x, bool[2,1,1,64] seen", nodes, "float16 y", **weights)
    inputs = models.seeded_inputs(proto)
    expected = checks.onnx_runtime(proto, inputs)
    checks.check_on_tensorrt(proto, [inputs], [expected], atol=2e-2).save(tmp_path / "model.ofr")
    assert b"_mha_" in (tmp_path / "model.ofr").read_bytes()


SHORTENED = {
    "a round trip": ("c = Cast<to=11>(x) d = Cast<to=1>(c) y = Relu(d)", 1),
    "a lossy round trip": ("c = Cast<to=10>(x) d = Cast<to=1>(c) y = Relu(d)", 3),
    "times one": ("c = Mul(one, x) d = Sub(c, zero) y = Relu(d)", 1),
    "one over": ("c = Div(one, x) y = Sub(zero, c)", 2),
    "plus zero, which changes -0": ("c = Mul(x, zero) d = Add(c, zero) y = Div(one, d)", 3),
    "transposes around arithmetic": (
        "c = Transpose<perm=[1,2,0]>(x) d = Mul(c, three) e = Add(d, c)"
        " y = Transpose<perm=[2,0,1]>(e)",
        2,
    ),
    "transposes that do not cancel": (
        "c = Transpose<perm=[1,2,0]>(x) d = Relu(c) y = Transpose<perm=[1,2,0]>(d)",
        3,
    ),
    "a transpose of an axis of one": (
        "c = Reshape(x, i6_1_8) d = Transpose<perm=[1,0,2]>(c) y = Reshape(d, i48)",
        1,
    ),
    "a transpose between merged axes": (
        "c = Reshape(x, i6_8) d = Transpose(c) y = Reshape(d, i8_2_3)",
        1,
    ),
    "axes that are split otherwise": (
        "c = Reshape(x, i6_8) d = Transpose(c) y = Reshape(d, i8_3_2)",
        3,
    ),
    "reshapes around a layer": (
        "c = Reshape(x, i6_8) d = MatMul(c, v) e = Add(d, b) y = Reshape(e, i2_3_16)",
        2,
    ),
    "reshapes around a bias for each row": (
        "c = Reshape(x, i3_2_8) d = Add(c, rows) y = Reshape(d, i2_3_8)",
        3,
    ),
}


@pytest.mark.parametrize(("nodes", "count"), SHORTENED.values(), ids=SHORTENED)
def test_moves_and_casts_cancel(nodes, count):
    weights = PROJECTIONS | {"rows": models.floats(2, 1)}
    assert len(checked(model("float[2,3,8] x", nodes, **weights), rtol=1e-3)) == count


def test_a_reshape_of_empty_rows_stays_after_their_product():
    nodes = "c = Reshape(x, i6_8) d = MatMul(c, none) y = Reshape<allowzero=1>(d, i5_0)"
    checked(model("float[2,3,8] x", nodes, none=models.floats(8, 0)))


def test_a_number_among_sizes_wraps_in_int32():
    nodes = "s = Shape(x) c = Concat<axis=0>(s, i4294967299) d = Cast<to=6>(c) y = Cast<to=7>(d)"
    checked(model("float[n] x", nodes, "int64[] y"))
