"""Indices out of range: an error on the CPU, and on the GPU with the option `checked`."""

import numpy as np
import pytest

import offramp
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


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_on_the_cpu(case, checked):
    expect_errors(offramp.compile(model_of(case), **checks.CPU, checked=checked), case)


def on_cuda(case):
    program = offramp.compile(model_of(case), **checks.CUDA, checked=True, require_full=True)
    assert [port.name for port in program.inputs + program.outputs] == ["x", "i", "y"]
    expect_errors(program, case)


@pytest.mark.parametrize("case", CASES)
def test_on_cuda(case, full):
    if not (full or checks.HAS_GPU or case in ("second", "gather_nd", "loop")):
        pytest.skip("the emulator compiles slowly, so this needs --full")
    emulator.on_a_gpu(on_cuda, case)


@pytest.mark.parametrize("case", CASES)
def test_on_tensorrt(case):
    program = offramp.compile(model_of(case), **checks.TENSORRT, checked=True)
    checks.assert_one_engine(program)
    if checks.HAS_GPU:
        expect_errors(program, case)


def saved_and_bound(path):
    offramp.compile(model_of("second"), **checks.CUDA, checked=True).save(path)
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


def test_indices_that_are_known_to_be_valid_cost_nothing():
    model = models.model("(float[3,4] x) => (y) { y = Gather(x, i) }", i=[2, -3, 0])
    assert offramp.explain(model, checked=True).to_dict() == offramp.explain(model).to_dict()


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
    program = offramp.compile(Totals(), example_inputs=examples, **checks.CUDA, checked=True)
    assert program(torch.tensor([2])) == 1
    with pytest.raises(offramp.Error, match="out of range for an extent of 3"):
        program(torch.tensor([3]))
    assert program(torch.tensor([2])) == 2


def test_a_call_that_fails_leaves_the_state_as_it_was():
    pytest.importorskip("torch")
    emulator.on_a_gpu(with_state)
