"""ONNX's sequences and optionals, as inputs and outputs and with lengths that only a call knows."""

import numpy as np
import onnx
import pytest

import offramp
import offramp.onnx_backend
from support import calls, checks, models
from support.models import floats

NUMBERS = {"zero": np.int64(0), "two": np.int64(2), "back": np.int64(-1), "yes": np.array(True)}


def model_of(text):
    return models.model(text, **NUMBERS)


def ragged(*lengths):
    return [floats(2, length, 3, seed=seed) for seed, length in enumerate(lengths)]


EDITS = """(seq(float[2,?,3]) s, float[2,T,3] x, int64 at) => (more, fewer, one, joined, length) {
    more = SequenceInsert(s, x, at)
    fewer = SequenceErase(more, zero)
    one = SequenceAt(more, at)
    joined = ConcatFromSequence<axis=1>(more)
    length = SequenceLength(fewer)
}"""


@checks.on_each_backend
def test_edits_at_positions_from_the_data(backend):
    feeds = [
        {"s": ragged(*lengths), "x": floats(2, 2, 3), "at": np.array(at)}
        for lengths, at in [((1, 4, 0, 2), 2), ((3, 1), -1), ((), 0)]
    ]
    calls.check(backend, model_of(EDITS), feeds)


@checks.on_each_backend
def test_a_map_over_an_input(backend):
    model = model_of(
        """(seq(float[2,?,3]) s, float[3] bias) => (moved, sums) {
            moved, sums = SequenceMap<body = b (float[] x, float[3] b) => (float[] y, float t) {
                y = Add(x, b)
                t = ReduceSum<keepdims=0>(y)
            }>(s, bias)
        }"""
    )
    calls.check(backend, model, [{"s": ragged(*n), "bias": floats(3)} for n in [(2, 5, 1), (3,)]])


MAPS = {
    "p = MatMul(x, w) y = Softmax<axis=1>(p)": True,
    "p = MatMul(x, w) y = Softmax<axis=0>(p)": False,
    "n = Size(x) f = Cast<to=1>(n) y = Add(x, f)": False,
    "y = CumSum(x, zero)": False,
}


@pytest.mark.parametrize("body", MAPS)
def test_a_map_that_keeps_rows_apart_takes_all_at_once(body):
    model = model_of(
        f"""(seq(float[?,3]) s, float[3,2] w) => (all) {{
            all = SequenceMap<body = b (float[?,3] x) => (float[] y) {{ {body} }}>(s)
        }}"""
    )
    feeds = [{"s": [floats(n, 3) for n in rows], "w": floats(3, 2)} for rows in [(2, 5, 1), (3,)]]
    calls.check("CPU", model, feeds)
    report = offramp.explain(model, **checks.TENSORRT)
    assert (checks.backends_of(report) == ["tensorrt"]) == MAPS[body]
    assert offramp.compile(model, **checks.CPU)([], floats(3, 2)) == []


SPLITS = {
    "rows": "<axis=1, keepdims=0>(x)",
    "pairs": "<axis=1>(x, two)",
    "of a given length": "<axis=1>(x, length)",
    "of given lengths": "<axis=-2>(x, lengths)",
}


@checks.on_each_backend
@pytest.mark.parametrize("split", SPLITS)
def test_an_open_axis_is_split(backend, split, full):
    if backend == "CUDA" and not (full or checks.HAS_GPU):
        pytest.skip("each emulated kernel takes a while to compile, so this runs with --full")
    model = model_of(
        f"""(float[2,T,3] x, int64 length, int64[K] lengths) => (s, first, last, again) {{
            s = SplitToSequence{SPLITS[split]}
            first = SequenceAt(s, zero)
            last = SequenceAt(s, back)
            longer = SequenceInsert(s, first)
            again = ConcatFromSequence<axis=1>(longer)
        }}"""
    )
    feeds = [
        {"x": floats(2, sum(lengths), 3), "length": np.array(3), "lengths": np.array(lengths)}
        for lengths in [(4, 0, 3), (6,), (1,)]
    ]
    calls.check(backend, model, feeds)


APPENDS = """(float[T,3] x) => (y) {{
    rows = SplitToSequence<keepdims=0>(x)
    count = SequenceLength(rows)
    empty = SequenceEmpty()
    all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (go, t) {{
        go = Identity(c)
        row = SequenceAt(rows, i)
        {}
        t = SequenceInsert(s, e)
    }}>(count, yes, empty)
    y = ConcatFromSequence<axis=0, new_axis={}>(all)
}}"""
BODIES = {
    "alike": ("e = Exp(row)", 1),
    "reading its length": ("n = SequenceLength(s) f = Cast<to=1>(n) e = Add(row, f)", 1),
    "reading its last": (
        """later = Less(zero, i)
        e = If<then_branch = t () => (p) { last = SequenceAt(s, back) p = Add(last, row) },
               else_branch = f () => (q) { q = Identity(row) }>(later)""",
        1,
    ),
    "growing": ("one = Constant<value_ints=[1]>() n = Add(i, one) e = Tile(row, n)", 0),
}


@checks.on_each_backend
@pytest.mark.parametrize("body", BODIES)
def test_a_loop_that_appends(backend, body):
    model = model_of(APPENDS.format(*BODIES[body]))
    calls.check(backend, model, [{"x": floats(length, 3)} for length in (4, 1)])


def test_appending_tensors_of_one_shape_is_one_engine():
    model, feeds = model_of(APPENDS.format(*BODIES["alike"])), [{"x": floats(4, 3)}]
    checks.check_on_tensorrt(model, feeds, [checks.onnx_runtime(model, feeds[0])])


@checks.on_each_backend
def test_a_loop_that_stops_by_itself_and_a_branch_that_appends(backend):
    model = model_of(
        """(float[2] x, bool extra) => (y) {
            first = SequenceConstruct(x)
            last, all = Loop<body = b (int64 i, bool c, float[2] v, seq(float[2]) s) => (go, w, t) {
                w = Add(v, v)
                t = SequenceInsert(s, w)
                size = ReduceL1<keepdims=0>(w)
                limit = Constant<value_float=20.0>()
                go = Less(size, limit)
            }>("", yes, x, first)
            y = If<then_branch = t () => (p) { p = SequenceInsert(all, last, zero) },
                   else_branch = f () => (q) { q = SequenceEmpty() }>(extra)
        }"""
    )
    feeds = [{"x": floats(2), "extra": np.array(extra)} for extra in (True, False)]
    calls.check(backend, model, feeds)


MASKED = """(float[N,3] x, optional(float[N,3]) mask) => (y, optional(float[N,3]) same) {
    has = OptionalHasElement(mask)
    y = If<then_branch = t () => (p) { m = OptionalGetElement(mask) p = Mul(x, m) },
           else_branch = f () => (q) { q = Neg(x) }>(has)
    same = Identity(mask)
}"""


@checks.on_each_backend
def test_an_optional_is_given_or_left_out(backend):
    x, mask = floats(2, 3), floats(2, 3, seed=1)
    feeds = [{"x": x, "mask": mask}, {"x": x}, {"x": x, "mask": None}]
    calls.check(backend, model_of(MASKED), feeds, [[x * mask, mask], [-x, None], [-x, None]])


def test_an_optional_stays_in_one_engine():
    checks.assert_one_engine(
        offramp.compile(model_of(MASKED), **checks.TENSORRT, require_full=True)
    )


def test_an_empty_optional_cannot_be_read():
    model = model_of("(optional(seq(float[2])) s) => (y) { y = OptionalGetElement(s) }")
    program = offramp.compile(model, **checks.CPU)
    checks.assert_same([program([floats(2)])], [[floats(2)]])
    with pytest.raises(offramp.Error, match="the optional is empty"):
        program()


def test_ports_are_the_models_own():
    program = offramp.compile(model_of(EDITS), **checks.CPU)
    assert program.inputs[0] == offramp.Port("s", np.dtype("float32"), (2, "?", 3), True)
    assert [port.name for port in program.outputs] == ["more", "fewer", "one", "joined", "length"]
    assert offramp.compile(model_of(MASKED), **checks.CPU).inputs[1].is_optional


def test_one_node_through_onnxs_own_interface():
    node = onnx.helper.make_node("SequenceErase", ["s", "at"], ["y"])
    outputs = offramp.onnx_backend.run_node(node, [ragged(1, 2, 3), np.array(1)])
    checks.assert_same(outputs, [ragged(1, 2, 3)[::2]])


def test_tensors_of_pytorch_give_its_own():
    torch = pytest.importorskip("torch")
    program = offramp.compile(model_of(EDITS), **checks.CPU)
    given = [torch.from_numpy(x) for x in ragged(1, 2)]
    more, *_ = program(given, given[0], at=2)
    assert all(map(torch.equal, more, [*given, given[0]]))


def test_an_output_implies_the_rank_that_a_model_leaves_out():
    model = model_of("(seq(float[]) s) => (float[2,?,3] y) { y = ConcatFromSequence<axis=1>(s) }")
    calls.check("CPU", model, [{"s": ragged(1, 4)}])


def test_pieces_of_one_length_have_a_fixed_shape():
    """PyTorch's TorchScript exporter writes `repeat_interleave` so."""
    model = model_of(
        """(int64[T] counts) => (y) {
            shape = Shape(counts)
            ones = ConstantOfShape<value = int64[1] {1}>(shape)
            pieces = SplitToSequence(counts, ones)
            count = SequenceAt(pieces, back)
            y = ConstantOfShape(count)
        }"""
    )
    calls.check("CPU", model, [{"counts": np.array([1, 5, 3])}])


def test_shapes_give_the_rank_that_a_model_leaves_out():
    model = model_of("(seq(float[]) s) => (y) { y = SequenceAt(s, back) }")
    with pytest.raises(offramp.Error, match="give its tensors' shape with --shape"):
        offramp.compile(model, **checks.CPU)
    program = offramp.compile(model, **checks.CPU, shapes={"s": ((2, 1, 3), (2, 2, 3), (2, 4, 3))})
    checks.assert_same([program(ragged(1, 4))], ragged(1, 4)[1:])
    with pytest.raises(offramp.Error, match=r"lie from \[2, 1, 3\] to \[2, 4, 3\]"):
        program(ragged(5))


WRONG = {
    "must be a list of tensors": {"s": floats(2, 1, 3)},
    r'tensor 1 of input "s" has shape \[2, 3\]': {"s": [floats(2, 1, 3), floats(2, 3)]},
    "holds float64, but the model takes float32": {"s": [np.zeros((2, 1, 3))]},
    'input "s" is missing': {},
    "a position in a sequence": {"s": ragged(1), "at": 2},
    "must add up to its elements": {"s.elements": floats(18), "s.shapes": np.array([[2, 2, 3]])},
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_calls(message):
    program = offramp.compile(model_of(EDITS), **checks.CPU)
    with pytest.raises(offramp.Error, match=message):
        program.run({"x": floats(2, 2, 3), "at": 0} | WRONG[message])


def test_tensors_that_differ_cannot_be_joined():
    model = model_of("(seq(float[?,?]) s) => (y) { y = ConcatFromSequence<axis=0>(s) }")
    with pytest.raises(offramp.Error, match="differ in shape"):
        offramp.compile(model, **checks.CPU)(
            [floats(1, 2), floats(2, 3), floats(3, 1), floats(1, 2)]
        )
