"""What the cuda back end compiles is data, which serves any shape and any address as it is."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import offramp
from support import checks, emulator, models

CUDA = checks.CUDA | {"require_full": True}
CALLS = 6  # The later ones run as CUDA graphs.


def expected(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def check_calls(model, calls, options=None):
    program = offramp.compile(model, **CUDA, **options or {})
    for inputs in calls:
        checks.assert_same(list(program.run(inputs).values()), expected(model, inputs))


def blocks(count):
    lines = [
        f"e{i} = Softmax(x{i})  m{i} = MatMul(e{i}, w{i})  x{i + 1} = Add(m{i}, x{i})"
        for i in range(count)
    ]
    weights = {f"w{i}": models.floats(8, 8) + i for i in range(count)}
    return models.model(f"(float[N,8] x0) => (x{count}) {{ {' '.join(lines)} }}", **weights)


def test_a_block_that_repeats_is_generated_once(debug_log, capfd):
    counts = []
    for count in (2, 7):
        offramp.compile(blocks(count), **CUDA, target="sm90")
        counts += re.findall(r"generating (\d+) tasks for (\d+) steps", capfd.readouterr().err)
    (few_tasks, few_steps), (tasks, steps) = np.int64(counts)
    assert tasks == few_tasks
    assert steps > 3 * few_steps


def test_blocks_that_share_their_kernels_keep_their_own_weights_and_scalars():
    text = """(float[N,8] x) => (y) {
        a = Mul(x, two)    b = Add(a, u)  c = Softmax(b)  d = MatMul(c, w)
        e = Mul(d, three)  f = Add(e, v)  g = Softmax(f)  y = MatMul(g, w)
    }"""
    u, v = models.floats(2, 8)
    model = models.model(
        text, two=np.float32(2), three=np.float32(3), u=u, v=v, w=models.floats(8, 8)
    )
    emulator.on_a_gpu(check_calls, model, [{"x": models.floats(3, 8)}])


def test_shapes_that_come_and_go_give_their_own_results():
    rows = [*np.random.default_rng(0).integers(1, 5, 30), *range(5, 80), 1, 2, 3, 4]
    calls = [{"x0": models.floats(count, 8) + number} for number, count in enumerate(rows)]
    emulator.on_a_gpu(check_calls, blocks(2), calls)


def check_moving_tensors(model):
    program = offramp.compile(model, **CUDA)
    context = program.context()
    inputs = [models.floats(5, 8) + number for number in range(3)]
    places = [[emulator.on_the_gpu(x), emulator.on_the_gpu(x * 0)] for x in inputs]
    for call in range(3 * CALLS):
        x, y = places[call % 3][0], places[call // 2 % 3][1]
        context.bind({"x0": x}, {model.graph.output[0].name: y})
        context.run()
        checks.assert_same([emulator.on_the_host(y)], expected(model, {"x0": inputs[call % 3]}))


def test_a_graph_follows_tensors_that_move():
    emulator.on_a_gpu(check_moving_tensors, blocks(2))


def count_revisions(model):
    emulator.take_revisions()
    check_moving_tensors(model)
    return emulator.take_revisions()


def test_only_the_launches_that_touch_a_moved_tensor_are_patched():
    counts = [emulator.emulated(count_revisions, blocks(count)) for count in (2, 5)]
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("variant", ["", "4 channels by 4 pixels", "2 channels by 7 pixels"])
def test_windows_are_tiled_at_any_width(variant, monkeypatch):
    text = "(float[1,4,H,W] x) => (y) { c = Conv<group=4, pads=[1,1,1,1]>(x, w)  y = Add(c, x) }"
    model = models.model(text, w=models.floats(4, 1, 3, 3))
    calls = [{"x": models.floats(1, 4, 3, width)} for width in (1, 3, 4, 7, 9, 15)]
    emulator.on_a_gpu(emulator.with_variant, variant, check_calls, model, calls)


BRANCH = """(float[N,4] x) => (y) {
    total = ReduceSum<keepdims=0>(x)  c = Greater(total, zero)
    z = If<then_branch = t () => (p) { e = Exp(x)  p = Softmax(e) },
           else_branch = f () => (q) { q = Neg(x) }>(c)
    y = Tanh(z)
}"""

UNTIL = """(float[N,4] x) => (y) {
    start = Abs(x)
    y = Loop(, yes, start) <body = b (int64 i, bool c, float[N,4] s) => (bool d, float[N,4] t) {
        step = Cast<to=1>(i)  more = Add(s, step)  t = Add(more, start)
        top = ReduceMax<keepdims=0>(t)  d = Less(top, limit)
    }>
}"""

COUNTED = """(float[N,4] x) => (y, rows) {
    y, rows = Loop(count, , x)
    <body = b (int64 i, bool c, float[N,4] s) => (bool d, float[N,4] t, float r) {
        d = Identity(c)  step = Cast<to=1>(i)  r = Cos(step)  u = Add(s, r)  t = Sin(u)
    }>
}"""

NESTED = """(float[N,4] x) => (y) {
    y = Loop(count, , x) <body = b (int64 i, bool c, float[N,4] s) => (bool d, float[N,4] t) {
        d = Identity(c)  total = ReduceSum<keepdims=0>(s)  up = Less(total, zero)
        t = If<then_branch = a () => (p) { p = Add(s, limit) },
               else_branch = f () => (q) { q = Sub(x, s) }>(up)
    }>
}"""


def controlled(text, count):
    known = {
        "zero": np.float32(0),
        "limit": np.float32(40),
        "yes": np.bool_(True),
        "count": np.int64(count),
    }
    return models.model(text, **{name: x for name, x in known.items() if name in text})


def count_waits(model, calls):
    program = offramp.compile(model, **CUDA)
    emulator.take_waits()
    for inputs in calls:
        program.run(inputs)
    return emulator.take_waits()


@pytest.mark.parametrize(
    ("text", "count"),
    [(BRANCH, 0), (UNTIL, 0), (COUNTED, 5), (COUNTED, 1500), (NESTED, 4)],
    ids=["branch", "until", "counted", "long", "nested"],
)
def test_loops_and_branches_are_queued_whole(text, count):
    model = controlled(text, count)
    calls = [
        {"x": models.floats(rows, 4) + (-1) ** call * call}
        for rows in (2, 3)
        for call in range(CALLS)
    ]
    emulator.on_a_gpu(check_calls, model, calls)
    straight = models.model("(float[N,4] x) => (y) { y = Tanh(x) }")
    assert emulator.emulated(count_waits, model, calls) == emulator.emulated(
        count_waits, straight, calls
    )


LOAD = """
import sys, numpy as np, offramp
from support import emulator
emulator.ensure_gpu()
program = offramp.load(sys.argv[1])
np.save(sys.argv[2], program(np.ones((77, 8), np.float32)))
assert {node["backend"] for node in program.report.to_dict()["nodes"]} == {"cuda"}
assert "libnvrtc" not in open("/proc/self/maps").read()
"""


def save(model, path):
    offramp.compile(model, **CUDA).save(path)


def test_a_saved_program_runs_without_nvrtc(tmp_path):
    text = "(float[N,8] x) => (y) { e = Softmax(x)  c = CumSum(e, axis)  y = Tanh(c) }"
    model = models.model(text, axis=np.int64(0))
    emulator.on_a_gpu(save, model, tmp_path / "m.ofr")
    line = [sys.executable, "-c", LOAD, tmp_path / "m.ofr", tmp_path / "y.npy"]
    result = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parent)
    assert result.returncode == 0, result.stderr
    checks.assert_same(
        [np.load(tmp_path / "y.npy")], expected(model, {"x": np.ones((77, 8), np.float32)})
    )


def memory_of_two_regions():
    text = """(float[N,512] x) => (y) {
        a = MatMul(x, w)  b = Erf(a)  y = MatMul(b, w)
    }"""
    model = models.model(text, w=models.floats(512, 512))
    before = emulator.memory_in_use()
    program = offramp.compile(model, **checks.CUDA, fallback_ops=["Erf"], shapes={"x": (2, 512)})
    assert checks.backends_of(program.report) == ["cuda", "reference", "cuda"]
    return emulator.memory_in_use() - before


def test_regions_share_a_weight_on_the_gpu():
    assert 1 << 20 <= emulator.emulated(memory_of_two_regions) < 1.1 * (1 << 20)
