"""Lower precisions with no samples, which are tried on the example and on seeded inputs."""

import numpy as np
import pytest
import torch

import offramp
from support import checks, models

FP16 = checks.CPU | {"precision": "fp16"}

PRODUCTS = """(float[N, 16] x) => (y) { [up] h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }"""
A, B = models.floats(16, 32), models.floats(32, 4)
X = models.floats(3, 16)


def kept(program):
    return [node["name"] for node in program.report.to_dict()["kept_in_fp32"]]


def assert_right(program, model, inputs, tolerance=0.01):
    outputs = program.run(inputs).values()
    for ours, theirs in zip(outputs, checks.onnx_runtime(model, inputs), strict=True):
        assert checks.relative_error(ours, theirs) <= tolerance


@pytest.mark.parametrize("max_error", [None, 0])
def test_what_the_weights_make_overflow_stays_in_fp32(max_error):
    model = models.model(PRODUCTS.replace("r = Relu(h)", "r = Mul(h, h)"), a=A * 100, b=B / 1000)
    assert_right(offramp.compile(model, **FP16, max_error=max_error), model, {"x": X})


@pytest.mark.parametrize("token", [0, 1, 2, 4999])
def test_seeded_tokens_include_the_special_ones(token):
    table = models.floats(5000, 16)
    table[token] *= 1000
    text = """(int64[1, 4] ids) => (y) {
        x = Gather(table, ids)  h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }"""
    model = models.model(text, table=table, a=A * 30, b=B / 1000)
    assert_right(offramp.compile(model, **FP16), model, {"ids": np.int64([[7, token, 9, 9]])})


def test_a_model_that_takes_no_negative_numbers_is_probed():
    text = """(float[N, 16] x) => (y) {
        s = Sqrt(x)  h = MatMul(s, a)  r = Mul(h, h)  y = MatMul(r, b) }"""
    model = models.model(text, a=A * 100, b=B / 1000)
    assert_right(offramp.compile(model, **FP16), model, {"x": np.abs(X)})


def test_a_model_that_fails_on_seeded_inputs_compiles_unless_it_is_quantized():
    text = """(float[4, 64] x, int64[2] shape) => (float[?, ?] y) {
        h = MatMul(x, w)  y = Reshape(h, shape) }"""
    model = models.model(text, w=models.floats(64, 4))
    inputs = {"x": models.floats(4, 64), "shape": np.int64([2, 8])}
    assert_right(offramp.compile(model, **FP16), model, inputs)
    with pytest.raises(offramp.Error, match=r"int4 cannot be checked.*\n  hint: give samples"):
        offramp.compile(model, **checks.CPU, precision="int4")


def test_near_ties_in_seeded_inputs_keep_nothing_in_fp32():
    text = """(float[4096, 16] x) => (float[4096, 16] y) {
        [score] s = MatMul(x, w)  top, order = TopK<axis=0>(s, k)
        y = GatherElements<axis=0>(x, order) }"""
    model = models.model(text, w=A[:, :16].copy(), k=np.int64([4096]))
    assert "score" not in kept(offramp.compile(model, **FP16))


@pytest.mark.parametrize("precision", ["int4", "fp4"])
def test_four_bits_spare_a_layer_whose_small_weights_matter(precision):
    spike = np.ones(64, np.float32)
    spike[::8] = 300
    text = """(float[N, 64] x) => (y) {
        [first] h = MatMul(x, w)  s = Mul(h, spike)  r = Relu(s)  [second] y = MatMul(r, calm) }"""
    w = models.floats(64, 64) / 8
    model = models.model(text, w=w, spike=spike, calm=w / spike[:, None])
    program = offramp.compile(model, **checks.CPU, precision=precision)
    assert_right(program, model, {"x": models.floats(32, 64)}, 0.3)
    assert [node["name"] for node in program.report.to_dict()["quantized"]] == ["first"]


class Products(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = (torch.nn.Parameter(torch.tensor(w), False) for w in (A, B / 1000))

    def forward(self, x):
        return (x @ self.a).square() @ self.b


def assert_as_eager(program, module, *inputs):
    assert checks.relative_error(np.asarray(program(*inputs)), module(*inputs).numpy()) <= 0.01


@pytest.mark.parametrize("options", [FP16, checks.CUDA | {"precision": "fp16", "target": "sm89"}])
def test_the_example_counts_though_another_is_in_the_cache(options, tmp_path):
    module, x = Products(), torch.tensor(X)
    options = options | {"cache_dir": tmp_path}
    assert kept(offramp.compile(module, example_inputs=(x,), **options)) == []
    program = offramp.compile(module, example_inputs=(100 * x,), **options)
    assert kept(program) != []
    assert_as_eager(program, module, 100 * x)


def test_an_example_of_zeros_is_not_the_only_probe():
    module = Products()
    module.a *= 100
    program = offramp.compile(module, example_inputs=(torch.zeros(3, 16),), **FP16)
    assert_as_eager(program, module, torch.tensor(X))


def test_the_first_call_of_torch_compile_is_the_example():
    module, x = Products(), 100 * torch.tensor(X)
    reports = []
    options = FP16 | {"on_report": reports.append}
    with torch.no_grad():
        assert_as_eager(torch.compile(module, backend="offramp", options=options), module, x)
    assert len(reports) == 1


def test_a_refit_probes_the_new_weights_and_remembers_the_example(tmp_path):
    module, x = Products(), torch.tensor(X)
    program = offramp.compile(module, example_inputs=(x,), **FP16, refittable=True)
    module.a *= 100
    program.refit(module.state_dict())
    assert_as_eager(program, module, x)

    module = Products()
    program = offramp.compile(module, example_inputs=(100 * x,), **FP16, refittable=True)
    program.save(tmp_path / "m.ofr")
    module.a *= -1.5
    (loaded := offramp.load(tmp_path / "m.ofr")).refit(module.state_dict())
    assert_as_eager(loaded, module, 100 * x)


EARLIER = torch.ones(8, 8, dtype=torch.bool).tril()

MASKINGS = {
    "added": lambda scores, seen, low: scores + (1 - seen) * low,
    "chosen": lambda scores, seen, low: scores + torch.where(seen > 0, 0, low),
    "filled": lambda scores, seen, low: scores.masked_fill(seen == 0, low),
    "causal": lambda scores, seen, low: (
        scores + (1 - seen) * low + torch.where(EARLIER, 0, -torch.inf)
    ),
    "causal by a number": lambda scores, seen, low: (
        torch.where(EARLIER, scores, low) + (1 - seen) * low / 2
    ),
}


class Masked(torch.nn.Module):
    def __init__(self, masking):
        super().__init__()
        self.masking = masking

    def forward(self, q, k, v, seen):
        lows = {4: -1e5, 5: -1e9, 6: torch.finfo().min}
        return [
            self.masking((q / divisor) @ k.mT, seen, low).softmax(-1) @ v
            for divisor, low in lows.items()
        ]


@pytest.mark.parametrize("backend", ["reference", "cuda", "tensorrt"])
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_query_whose_keys_are_all_masked_gets_what_it_does_in_fp32(masking, backend):
    if backend != "reference" and not checks.HAS_GPU:
        pytest.skip("there is no NVIDIA GPU here")
    inputs = [torch.tensor(models.floats(2, 2, 8, 16, seed=seed)) for seed in range(3)]
    seen = torch.tensor([[0.0] * 8, [0] * 3 + [1] * 5]).reshape(2, 1, 1, 8)
    module, example = Masked(MASKINGS[masking]), (*inputs, torch.ones_like(seen))
    options = {"backends": [backend], "require_full": True, "precision": "fp16"}
    program = offramp.compile(module, example_inputs=example, **options)
    for ours, theirs in zip(program(*inputs, seen), module(*inputs, seen), strict=True):
        assert checks.relative_error(ours.numpy(), theirs.numpy()) <= 0.01
