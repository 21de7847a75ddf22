"""Programs and contexts, as Python callers use them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import offramp
from support import checks, models

MODEL = models.model("(float[N,2] a, float[N,2] b) => (sum, d) { sum = Add(a, b) d = Sub(a, b) }")
A, B = models.floats(3, 2), models.floats(3, 2, seed=1)


@pytest.fixture(scope="module")
def program():
    return offramp.compile(MODEL)


def test_inputs_go_by_name_or_position_and_outputs_keep_their_order(program):
    assert list(program.run({"b": B, "a": A})) == ["sum", "d"]
    checks.assert_same(program(A, b=B), [A + B, A - B])
    assert program.inputs[0] == offramp.Port("a", np.dtype("float32"), ("N", 2))


def test_views_and_lists_are_read_rightly(program):
    checks.assert_same(program(A[::-1], np.asfortranarray(B)), [A[::-1] + B, A[::-1] - B])
    checks.assert_same(program([[1, 2]], [[3, 5]]), np.float32([[[4, 7]], [[-2, -3]]]))


def test_tensors_of_another_library_come_back_as_such(program):
    torch = pytest.importorskip("torch")
    total, _ = program(torch.from_numpy(A).T.contiguous().T, torch.from_numpy(B))
    assert torch.equal(total, torch.from_numpy(A + B))


def test_a_transposed_bfloat16_view_is_right_every_time():
    w = np.eye(4, dtype=ml_dtypes.bfloat16)[::-1]
    program = offramp.compile(models.model("(bfloat16[4,4] x) => (y) { y = MatMul(x, w) }", w=w))
    for seed in range(100):
        x = models.floats(4, 4, seed=seed, dtype=ml_dtypes.bfloat16).T
        checks.assert_same([program(x)], [x[:, ::-1]])


def test_bound_buffers_are_read_and_written_in_place(program):
    a, outputs = A.copy(), {"sum": np.empty_like(A), "d": np.empty_like(A)}
    context = program.context()
    context.bind({"a": a, "b": B}, outputs)
    for _ in range(3):
        a += 1
        context.run()
        checks.assert_same(outputs, [a + B, a - B])
    with pytest.raises(offramp.Error, match="overlaps"):
        context.bind({"a": a, "b": B}, outputs | {"d": outputs["sum"]})


def test_threads_share_a_program(program):
    def work(rows):
        for seed in range(200):
            a = models.floats(rows, 2, seed=seed)
            assert (program(a, a)[0] == 2 * a).all()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 9)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, 'input "b" is missing'),
        ({"a": A, "b": B, "c": B}, 'no input "c"'),
        ({"a": A, "b": B.astype(float)}, 'input "b" holds float64'),
        ({"a": A, "b": B[0]}, r'input "b" has shape \[2\]'),
        ({"a": A, "b": B[:2]}, r'input "b" has shape \[2, 2\]'),
        ({"a": A, "b": "text"}, 'input "b"'),
        ([A, B], "must be a dict"),
    ],
)
def test_a_bad_call_is_refused_and_the_next_one_works(program, inputs, message):
    with pytest.raises(offramp.Error, match=message):
        program.run(inputs)
    checks.assert_same(program(A, B), [A + B, A - B])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bakends": []}, 'no option "bakends"'),
        ({"backends": "tensorrt"}, "must be a list"),
        ({"backends": ["reference", "onednn"]}, "must be the last"),
        ({"threads": -1}, "threads is -1"),
        ({"shapes": {"c": (1, 2)}}, 'given for "c"'),
        ({"shapes": {"a": (1, 3)}}, "fixes axis 1"),
        ({"shapes": {"a": ((4, 2), (2, 2), (8, 2))}}, "ascend"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(offramp.OptionError, match=message):
        offramp.compile(MODEL, **options)


LIFETIMES = """
import gc, random, sys
import numpy as np, offramp
x = np.ones((2, 2), "float32")
options = eval(sys.argv[2])
kept = [offramp.compile(sys.argv[1], **options) for _ in range(4)]
assert all(p.report.to_dict()["regions"][0]["engine_bytes"] for p in kept)
contexts = [program.context() for program in kept]
outputs = [program(x, x) for program in kept]
random.Random(0).shuffle(kept)
del kept[1:]
gc.collect()
assert all((c.run({"a": x, "b": x})["sum"] == o[0]).all() for c, o in zip(contexts, outputs))
kept.append(kept)
"""


@pytest.mark.parametrize("driver", checks.drivers())
def test_programs_can_go_in_any_order_and_the_process_exits_cleanly(driver, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    options = checks.TENSORRT | {"tensorrt_driver": driver}
    command = [sys.executable, "-c", LIFETIMES, tmp_path / "m.onnx", repr(options)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert [line for line in result.stderr.splitlines() if "built for sm89" not in line] == []


FORK = """
import os, signal, sys
import numpy as np, offramp
program = offramp.compile(sys.argv[1], backends=["onednn"], threads=2)
x = np.ones((1 << 20, 2), "float32")
program(x, x)
child = os.fork()
signal.alarm(60)
assert (program(x, x)[0] == 2).all()
sys.exit(os.waitpid(child, 0)[1] != 0 if child else 0)
"""


def test_a_forked_process_goes_on_with_a_program_on_the_cpu(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    subprocess.run([sys.executable, "-c", FORK, tmp_path / "m.onnx"], check=True)


def test_ten_thousand_inputs():
    names = [f"x{index}" for index in range(10_000)]
    declared = ", ".join(f"float[1] {name}" for name in names)
    model = models.model(f"({declared}) => (y) {{ y = Concat<axis=0>({', '.join(names)}) }}")
    program = offramp.compile(model, **checks.CPU)
    inputs = {name: np.float32([index]) for index, name in reversed(list(enumerate(names)))}
    assert program.run(inputs)["y"].tolist() == list(range(10_000))
    context, y = program.context(), np.empty(10_000, np.float32)
    context.bind(inputs, {"y": y})
    assert context.run()["y"].tolist() == list(range(10_000))
    with pytest.raises(offramp.Error, match="overlaps another buffer"):
        context.bind(inputs | {"x5000": y[-1:]}, {"y": y})
