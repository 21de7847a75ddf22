"""Faults in data are errors on every back end, in calls that wait for their results."""

import numpy as np
import pytest

import offramp
import release
from support import checks, emulator, models

X = models.floats(3, 4)
IMAGES = models.floats(3, 1, 4, 4)

# Each takes x, with 3 rows, and the index i, of shape [1].
BRANCH = """positive = Greater(i, minus_nine) go = Squeeze(positive)
    y = If(go) <then_branch = then () => (t) { [culprit] t = Gather(x, i) },
                else_branch = else () => (e) { e = Gather(x, zero) }>"""
LOOP = """y = Loop(two, , first)
    <body = body (int64 n, bool c, float[1,4] s) => (bool d, float[1,4] t) {
    d = Identity(c) at = Mul(i, n) [culprit] row = Gather(x, at) t = Add(s, row) }>"""
WHILE = LOOP.replace("two, ,", "two, yes,").replace("Identity(c)", "Less(n, two)")
CASES = {
    "gather": "[culprit] y = Gather(x, i)",
    "second": "a = Gather<axis=1>(x, i) [culprit] y = Gather(a, i)",
    "gather_elements": "j = Unsqueeze(i, zero) [culprit] y = GatherElements(x, j)",
    "gather_nd": "j = Concat<axis=0>(i, zero) [culprit] y = GatherND(x, j)",
    "scatter_elements": "j = Unsqueeze(i, zero) [culprit] y = ScatterElements(x, j, one)",
    "scatter_nd": "j = Unsqueeze(i, zero) [culprit] y = ScatterND(x, j, first)",
    "cache": "c = Unsqueeze(x, zero) [culprit] y = TensorScatter(c, token, i)",
    "roi": "[culprit] y = RoiAlign<sampling_ratio=1>(x, box, i)",
    "branch": BRANCH,
    "loop": LOOP,
    "while": WHILE,
}
WEIGHTS = {
    "zero": [0],
    "two": 2,
    "minus_nine": [-9],
    "yes": True,
    "one": np.float32([[1]]),
    "first": X[:1] * 2,
    "token": X[None, :1] * 2,
    "box": np.float32([[0, 0, 2, 2]]),
}


def model_of(case):
    shape = {"roi": "N,1,4,4", "while": "3,4"}.get(case, "N,4")
    text = f"(float[{shape}] x, int64[1] i) => (y) {{ {CASES[case]} }}"
    return models.model(text, opset=24 if case == "cache" else 20, **WEIGHTS)


def inputs_of(case, index):
    return {"x": IMAGES if case == "roi" else X, "i": np.int64([index])}


def bad_indices(case):
    return {"roi": [3, -1], "second": [3, -4]}.get(case, [3, -4, 2**32 + 1])


def expect_errors(program, case):
    expected = checks.onnx_runtime(model_of(case), inputs_of(case, 2))
    for index in bad_indices(case):
        with pytest.raises(offramp.Error, match=r'"culprit".*(out of range|lies in image)'):
            program.run(inputs_of(case, index))
        checks.assert_same(program.run(inputs_of(case, 2)), expected)


@pytest.mark.parametrize("case", CASES)
def test_on_the_cpu(case):
    expect_errors(offramp.compile(model_of(case), **checks.CPU), case)


def on_cuda(case):
    program = offramp.compile(model_of(case), **checks.CUDA, require_full=True)
    assert [port.name for port in program.inputs + program.outputs] == ["x", "i", "y"]
    expect_errors(program, case)


@pytest.mark.parametrize("case", CASES)
def test_on_cuda(case, full):
    if not (full or checks.HAS_GPU or case in ("second", "gather_nd", "loop")):
        pytest.skip("the emulator compiles slowly, so this needs --full")
    emulator.on_a_gpu(on_cuda, case)


@pytest.mark.parametrize("case", CASES)
def test_on_tensorrt(case):
    program = offramp.compile(model_of(case), **checks.TENSORRT)
    checks.assert_one_engine(program)
    if checks.HAS_GPU:
        expect_errors(program, case)


def saved_and_bound(path):
    offramp.compile(model_of("second"), **checks.CUDA).save(path)
    context = offramp.load(path).context()
    inputs, y = inputs_of("second", -3), np.empty((1, 1), np.float32)
    context.bind(inputs, {"y": y})
    for _ in range(3):
        inputs["i"][0] = 4
        with pytest.raises(offramp.Error, match="out of range for an extent of 4"):
            context.run()
        inputs["i"][0] = -3
        context.run()
        assert y == X[-3, -3]


def test_a_saved_program_names_the_first_node_at_fault(tmp_path):
    emulator.on_a_gpu(saved_and_bound, tmp_path / "m.ofr")


def test_a_file_that_holds_its_own_checks_opens():
    """Release 0.1 saved them as nodes and a state."""
    program = offramp.load(release.STORED / "checked-0.1.ofr")
    assert [port.name for port in program.inputs + program.outputs] == ["x", "i", "y"]
    expect_errors(program, "loop")


def checks_in(model, folder):
    offramp.explain(model, backends=["cuda"], target="sm90", dump_dir=folder)
    return any("offramp: verdict" in path.read_text() for path in folder.iterdir())


KNOWN = {
    "constants": "y = Gather(x, some)",
    "positions": "s = Shape(x) n = Gather(s, nought) p = Range(nought, n, unit) y = Gather(x, p)",
    "top_k": "v, p = TopK<axis=0>(x, k) y = GatherElements(x, p)",
    "clamped": "p = Clip(i, nought, two) y = Gather<axis=1>(x, p)",
    "remainder": "p = Mod(i, two) y = Gather<axis=1>(x, p)",
}
UNKNOWN = {
    "shifted": KNOWN["positions"].replace("y = Gather(x, p)", "q = Add(p, unit) y = Gather(x, q)"),
    "half_clamped": "p = Max(i, nought) y = Gather<axis=1>(x, p)",
    "wrapping_sum": "p = Max(i, nought) q = Add(p, unit) r = Min(q, two) y = Gather<axis=1>(x, r)",
}


@pytest.mark.parametrize("case", [*KNOWN, *UNKNOWN])
def test_only_indices_that_may_be_invalid_are_checked(case, tmp_path):
    text = (KNOWN | UNKNOWN)[case].replace("Gather(x, some)", "Gather<axis=1>(x, some)")
    numbers = {"some": [2, -4, 0], "nought": 0, "unit": 1, "two": 2, "k": [1]}
    model = models.model(f"(float[N,4] x, int64[5] i) => (y) {{ {text} }}", **numbers)
    assert checks_in(model, tmp_path) == (case in UNKNOWN)


def test_the_report_has_only_the_nodes_of_the_model():
    report = offramp.explain(model_of("gather"), backends=["tensorrt"], target="sm89").to_dict()
    assert (
        [node["name"] for node in report["nodes"]] == report["regions"][0]["nodes"] == ["culprit"]
    )
    assert [value["name"] for value in report["values"]] == ["x", "i", "y"]
    assert [output["name"] for output in report["outputs"]] == ["y"]


def test_a_bare_plan_keeps_the_ports_of_the_model(tmp_path):
    program = offramp.compile(model_of("gather"), **checks.TENSORRT, require_full=True)
    program.export_plan(tmp_path / "m.plan")
    assert b"verdict" not in (tmp_path / "m.plan").read_bytes()
    if checks.HAS_GPU:
        bare = offramp.load(tmp_path / "m.plan")
        assert [port.name for port in bare.inputs + bare.outputs] == ["x", "i", "y"]


def dividing(options):
    text = "(int64[N] a, int32[N] b, int32[1] d) => (y, z)"
    model = models.model(text + "{ c = Cast<to=7>(b) y = Div(a, c) z = Mod(b, d) }")
    program = offramp.compile(model, **options, require_full=options != checks.CPU)
    good = {"a": np.int64([7, -7]), "b": np.int32([2, 3]), "d": np.int32([-2])}
    for fault in ({"b": np.int32([1, 0])}, {"d": np.int32([0])}):
        with pytest.raises(offramp.Error, match="an integer is divided by zero"):
            program.run(good | fault)
        checks.assert_same(program.run(good), checks.onnx_runtime(model, good))
    nothing = {"a": np.int64([]), "b": np.int32([]), "d": np.int32([0])}
    assert program.run(nothing)["z"].size == 0


@checks.on_each_backend
def test_an_integer_divided_by_zero(backend):
    checks.call_on(backend, dividing)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_tensorrt_builds_the_check_of_each_kind_of_divisor(dtype):
    model = models.model(f"({dtype}[3,4] a, {dtype}[3,4] b) => (y) {{ y = Div(a, b) }}")
    checks.assert_one_engine(offramp.compile(model, **checks.TENSORRT, require_full=True))


def many_indices(options):
    model = models.model("(float[4] x, int64[N] i) => (y) { y = Gather(x, i) }")
    program = offramp.compile(model, **options)
    for count in (1, 2047, 2048, 5000):
        indices = np.arange(count) % 4
        assert program(X[0], indices).tolist() == X[0][indices].tolist()
        indices[-1] = 4
        with pytest.raises(offramp.Error, match="out of range"):
            program(X[0], indices)


@checks.on_gpu_backends
def test_the_last_of_many_indices(backend):
    checks.call_on(backend, many_indices)


def searching(options):
    text = """(int64[4] x, int64 first) => (y) { y = Loop(, yes, first)
        <body = body (int64 n, bool c, int64 at) => (bool d, int64 next) {
        seen = Gather(x, at) next = Add(at, one) d = Less(seen, nine) }> }"""
    program = offramp.compile(models.model(text, yes=True, one=1, nine=9), **options)
    assert program(np.int64([1, 9, 1, 1]), np.int64(0)) == 2
    with pytest.raises(offramp.Error, match="out of range"):
        program(np.int64([1, 1, 1, 1]), np.int64(0))


@checks.on_gpu_backends
def test_a_loop_that_runs_off_the_end_stops(backend):
    checks.call_on(backend, searching)


def with_state():
    import torch

    class Totals(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("totals", torch.zeros(3))

        def forward(self, i):
            self.totals.add_(1)
            return self.totals[i]

    examples = (torch.tensor([0]),)
    program = offramp.compile(Totals(), example_inputs=examples, **checks.CUDA)
    assert program(torch.tensor([2])) == 1
    with pytest.raises(offramp.Error, match="out of range for an extent of 3"):
        program(torch.tensor([3]))
    assert program(torch.tensor([2])) == 2


def test_a_call_that_fails_leaves_the_state_as_it_was():
    pytest.importorskip("torch")
    emulator.on_a_gpu(with_state)
