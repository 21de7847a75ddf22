"""Where nodes with bodies are placed, and what the passes do to them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import offramp
from offramp import _core
from operator_cases import control, recurrent
from support import checks, models

CASES = {case.name: case for case in control.CASES + recurrent.CASES}


def optimized(model):
    return _core.optimized_text(model.SerializeToString(), "{}")


@pytest.mark.parametrize(
    "name", ["loop_with_as_many_rows_as_the_data_says", "if_whose_body_holds_float64"]
)
def test_the_regions_around_a_fallback_stay_on_tensorrt(name):
    report = offramp.compile(CASES[name].model(), **checks.TENSORRT).report
    assert checks.backends_of(report) == ["tensorrt", "reference", "tensorrt"]
    before, _, after = report.to_dict()["regions"]
    assert min(before["engine_bytes"], after["engine_bytes"]) > 0


@pytest.mark.parametrize(
    ("name", "taken"),
    [("if_with_a_constant_condition", "ReduceSum"), ("if_with_a_condition_that_folds_late", "Exp")],
)
def test_a_constant_condition_inlines_its_branch(name, taken):
    nodes = offramp.explain(CASES[name].model(), **checks.CPU).to_dict()["nodes"]
    assert {node["source_op"] for node in nodes} == {taken}


def test_a_body_is_optimized_and_loses_the_captures_it_no_longer_needs():
    model = models.model(
        """(float[2,80] x, float[2,80] unused, bool c) => (y) {
            turned = Transpose(w)
            y = If<then_branch = t () => (p) {
                       dead = Sin(unused)  a = Exp(x)  b = Exp(x)  sum = Add(a, b)
                       p = MatMul(sum, turned)
                   },
                   else_branch = f () => (p) { p = Identity(x) }>(c)
        }""",
        w=models.floats(80, 80),
    )
    text = optimized(model)
    assert [text.count(part) for part in ("kind=exp", "kind=sin", 'input "capture')] == [1, 0, 2]


def test_rows_that_nothing_reads_are_not_stacked():
    text = optimized(CASES["lstm_coupled_with_other_activations"].model())
    assert "results=[float32[N, 4], float32[N, 4]]" in text


def test_a_branch_checks_its_sizes_only_if_it_runs():
    program = offramp.compile(CASES["if_whose_other_branch_would_not_fit"].model(), **checks.CPU)
    x, other = models.floats(2), models.floats(3)
    checks.assert_same([program(x, other, np.array(False))], [-x])
    with pytest.raises(offramp.Error, match="N == T"):
        program(x, other, np.array(True))


def test_a_sequence_may_be_empty():
    program = offramp.compile(CASES["lstm_of_dynamic_length_and_batch"].model(), **checks.CPU)
    zeros = np.zeros((1, 2, 4), np.float32)
    expected = [np.zeros((0, 1, 2, 4), np.float32), zeros, zeros]
    checks.assert_same(program.run({"x": models.floats(0, 2, 3)}), expected)


@pytest.mark.parametrize("name", ["loop_whose_state_grows", "scan_within_a_scan"])
def test_bodies_survive_saving(name, tmp_path):
    case = CASES[name]
    offramp.compile(case.model(), **checks.CPU).save(tmp_path / "model.ofr")
    program = offramp.load(tmp_path / "model.ofr")
    checks.assert_same(program.run(case.feeds()[0]), case.expected()[0])


def test_a_node_waits_for_what_its_body_reads():
    case = CASES["if_with_captures"]
    model = case.model()
    model.graph.node.append(model.graph.node.pop(0))
    program = offramp.compile(model, **checks.CPU)
    checks.assert_same(program.run(case.feeds()[0]), case.expected()[0])


@pytest.mark.parametrize(
    ("indices", "is_valid"), [([1, 5], True), ([[0, 1], [1, 2]], True), ([[0, 3], [1, 0]], False)]
)
def test_sparse_weights(indices, is_valid):
    model = models.model("(float[2,3] x) => (y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([7, 8]), "w")
    positions = onnx.numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, positions, [2, 3]))
    if is_valid:
        y = offramp.compile(model, **checks.CPU)(np.ones((2, 3), np.float32))
        assert y.tolist() == [[1, 8, 1], [1, 1, 9]]
    else:
        with pytest.raises(offramp.Error, match="outside the shape"):
            offramp.compile(model, **checks.CPU)


@pytest.mark.parametrize("rank", ["", "[1]"])
@pytest.mark.parametrize("goes_on", ["Identity(go)", "Less(n, two)"])
def test_a_loops_counter_and_condition_have_the_rank_that_its_body_declares(rank, goes_on):
    model = models.model(
        f"""(float[4, 2] x) => (rows, flags) {{
            rows, flags = Loop<body = step (int64{rank} n, bool{rank} go) => (on, row, flag) {{
                on = {goes_on}
                row = Gather(x, n)
                flag = Identity(go)
            }}>(four, yes)
        }}""",
        two=2,
        four=4,
        yes=[True] if rank else True,
    )
    inputs = models.seeded_inputs(model)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for ours, theirs in zip(offramp.compile(model).run(inputs).values(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
