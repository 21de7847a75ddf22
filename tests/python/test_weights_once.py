"""A weight exists once: in a file, on the host and on the GPU."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import offramp
from support import checks, emulator, models, program_files

torch = pytest.importorskip("torch")

VOCABULARY, WIDTH, CACHE = 1001, 256, 2048
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-2, "bf16": 5e-2}


class Decoder(torch.nn.Module):
    """It has a tied table, products that merge, a block that is applied twice, and a cache."""

    def __init__(self, has_cache=True, empty=0.0):
        super().__init__()
        self.table = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.gate, self.up = torch.nn.Linear(WIDTH, 1024), torch.nn.Linear(WIDTH, 1024)
        self.down = torch.nn.Linear(1024, WIDTH)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("cache", torch.full((CACHE, WIDTH), empty) if has_cache else None)

    def forward(self, tokens, positions):
        x = self.table(tokens)
        for _ in range(2):
            x = x + self.down(self.gate(x).sigmoid() * self.up(x))
        if self.cache is not None:
            self.cache.index_copy_(0, positions, x[0])
            x = x + self.cache[:16].mean(0)
        return self.head(x)


def decoder(seed=0, **settings):
    torch.manual_seed(seed)
    return Decoder(**settings).eval().requires_grad_(False)


def step(start, count=4):
    return torch.arange(VOCABULARY - count, VOCABULARY)[None], torch.arange(start, start + count)


def distinct_bytes(module):
    return sum(x.nbytes for x in module.parameters())


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = (torch.as_tensor(x).float() for x in (actual, expected))
    assert (actual - expected).norm() <= tolerance * expected.norm()


def assert_decodes_as(program, module, tolerance=1e-5):
    for start in (0, 4):
        assert_close(program(*step(start)), module(*step(start)), tolerance)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "decoder.pt2"
    torch.export.save(torch.export.export(decoder(), step(0)), path)
    return path


@pytest.mark.parametrize("refittable", [False, True], ids=["fixed", "refittable"])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_file_holds_each_weight_once(archive, precision, refittable, tmp_path):
    path, again = tmp_path / "decoder.ofr", tmp_path / "again.ofr"
    offramp.compile(archive, precision=precision, refittable=refittable, **checks.CPU).save(path)
    # A refit starts from the weights as they were given.
    shrinkage = 1 if refittable or precision == "fp32" else 2
    assert path.stat().st_size <= 1.05 * distinct_bytes(decoder()) / shrinkage

    program = offramp.load(path)
    program.save(again)
    assert again.stat().st_size == path.stat().st_size
    assert_decodes_as(program, decoder(), TOLERANCES[precision])
    if refittable:
        program = offramp.load(again)
        program.refit(decoder(seed=1))
        assert_decodes_as(program, decoder(seed=1), TOLERANCES[precision])


@pytest.mark.parametrize("empty", [0.0, -0.0, 1.5])
def test_state_that_repeats_one_value_takes_no_room(empty, tmp_path):
    module, path = decoder(empty=empty), tmp_path / "decoder.ofr"
    offramp.compile(module, example_inputs=step(0), refittable=True, **checks.CPU).save(path)
    assert path.stat().st_size <= 1.05 * distinct_bytes(module)
    program = offramp.load(path)
    program.refit({"cache": module.cache, "down.bias": module.down.bias})
    assert_decodes_as(program, module)
    with pytest.raises(offramp.Error, match='"cache" has other values'):
        program.refit({"cache": module.cache})


def test_state_that_differs_in_its_last_element_is_kept_whole(tmp_path):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1 << 20))
            self.total[-1] = 1

        def forward(self, x):
            return self.total.add_(x)[-2:].clone()

    offramp.compile(Total(), example_inputs=(torch.ones(1),), **checks.CPU).save(
        tmp_path / "total.ofr"
    )
    assert offramp.load(tmp_path / "total.ofr")(torch.ones(1)).tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("dynamo", "options"),
    [(True, {}), (True, {"precision": "fp16", "refittable": True}), (False, {})],
    ids=["dynamo", "refittable", "table stored twice"],
)
def test_a_file_from_onnx_holds_each_weight_once(dynamo, options, tmp_path):
    module, source, path = decoder(has_cache=False), tmp_path / "m.onnx", tmp_path / "m.ofr"
    torch.onnx.export(module, step(0), source, dynamo=dynamo, verbose=False)
    offramp.compile(source, **options, **checks.CPU).save(path)
    assert path.stat().st_size <= 1.05 * distinct_bytes(module)
    program = offramp.load(path)
    inputs = [x.numpy() for x in step(0)][: len(program.inputs)]
    assert_close(program(*inputs), module(*step(0)), TOLERANCES[options.get("precision", "fp32")])


SIDES = {"a": models.floats(64, 256), "b": models.floats(64, 128)}
SIDE_BY_SIDE = models.model(
    "(float[2, 64] x) => (float[2, 256] y, float[2, 128] z) { y = MatMul(x, a) z = MatMul(x, b) }",
    **SIDES,
)


@pytest.fixture
def merged(tmp_path):
    offramp.compile(SIDE_BY_SIDE, refittable=True, **checks.CPU).save(tmp_path / "merged.ofr")
    return tmp_path / "merged.ofr"


def test_weights_that_were_merged_side_by_side_are_derived_again(merged):
    assert merged.stat().st_size <= 1.05 * sum(w.nbytes for w in SIDES.values())
    x = models.floats(2, 64)
    checks.assert_same(offramp.load(merged).run({"x": x}), [x @ w for w in SIDES.values()])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda entry: [], "a derivation is missing"),
        (lambda entry: [{"zeros": 2**64 - 1}], "out of host memory"),
        (lambda entry: [entry] * 5, "derives too much"),
        (lambda entry: [entry | {"rows": 0}], "no whole elements"),
        (lambda entry: [entry | {"parts": []}], "no whole elements"),
        (lambda entry: [entry | {"from": "int4"}], "no whole elements"),
        (lambda entry: [entry | {"rows": 7}], "no whole rows"),
        (lambda entry: [entry | {"to": "float16"}], "does not hold a float32"),
    ],
)
def test_a_damaged_derivation_is_refused(merged, damage, message):
    manifest, data = program_files.read(merged)
    (entry,) = manifest["derivations"]
    program_files.write(merged, manifest | {"derivations": damage(entry)}, data)
    with pytest.raises(offramp.Error, match=message):
        offramp.load(merged)


def test_a_file_of_a_later_version_is_refused(merged):
    program_files.write(merged, *program_files.read(merged), version=3)
    with pytest.raises(offramp.Error, match="version 3, and this Offramp reads versions 1 to 2"):
        offramp.load(merged)


def test_the_report_counts_each_weight_once(archive):
    assert offramp.explain(archive).to_dict()["weight_bytes"] == pytest.approx(
        distinct_bytes(decoder()), rel=0.01
    )


@pytest.mark.parametrize("refittable", [False, True], ids=["fixed", "refittable"])
def test_constants_of_zeros_take_no_room(refittable, tmp_path):
    text = "(float[1, 64] x, int64[1, 1] i) => (y, z) { y = ScatterND(a, i, x) z = Add(b, x) }"
    empty = np.zeros((4096, 64), np.float32)
    model, path = models.model(text, a=empty, b=empty), tmp_path / "empty.ofr"
    offramp.compile(model, refittable=refittable, **checks.CPU).save(path)
    assert path.stat().st_size < 0.01 * empty.nbytes
    program, x, y = offramp.load(path), models.floats(1, 64), empty.copy()
    y[5] = x
    if refittable:
        program.refit({"b": empty + 1})
    checks.assert_same(program.run({"x": x, "i": np.array([[5]])}), [y, empty + refittable + x])


def test_a_block_that_is_applied_twice_still_has_its_products_merged(archive):
    nodes = offramp.explain(archive).to_dict()["nodes"]
    assert sum(node["op"] == "matmul" for node in nodes) == 5


def test_a_program_is_a_snapshot_of_its_module():
    module = decoder()
    program = offramp.compile(module, example_inputs=step(0), **checks.CPU)
    for tensor in module.state_dict().values():
        tensor.fill_(7)
    assert_decodes_as(program, decoder())


def test_weights_that_happen_to_be_equal_can_be_refitted_apart(tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(2)))
    module[1].weight.data.copy_(module[0].weight)
    x = torch.randn(3, 64)
    offramp.compile(module, example_inputs=(x,), refittable=True, **checks.CPU).save(
        tmp_path / "equal.ofr"
    )
    program = offramp.load(tmp_path / "equal.ofr")
    module[1].weight.data.neg_()
    program.refit({"1.weight": module[1].weight})
    assert_close(program(x), module(x).detach())


def table_on_the_gpu(path):
    before = emulator.memory_in_use()
    program = offramp.compile(path, **checks.CUDA, require_full=True)
    tokens = np.array([[0, 1000, -1, -VOCABULARY] * 2])
    return program(tokens), emulator.memory_in_use() - before


def test_the_gpu_holds_a_tied_table_once_though_its_rows_are_padded(tmp_path):
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Parameter(torch.randn(VOCABULARY, 512).half(), False)

        def forward(self, tokens):
            return self.table[tokens] @ self.table.T

    module, tokens = Tied(), torch.tensor([[0, 1000, -1, -VOCABULARY] * 2])
    torch.export.save(torch.export.export(module, (tokens,)), tmp_path / "tied.pt2")
    logits, held = emulator.emulated(table_on_the_gpu, tmp_path / "tied.pt2")
    assert_close(logits, module(tokens), TOLERANCES["fp16"])
    assert distinct_bytes(module) < held < 1.1 * distinct_bytes(module)


def memory_for_two_programs():
    weights = {"a": models.floats(512, 256), "b": models.floats(512, 256, seed=1)}
    programs, uses = [], [emulator.memory_in_use()]
    for rows in (1, 3):
        text = f"(float[{rows}, 512] x) => (float[{rows}, 256] y) "
        model = models.model(
            text + "{ p = MatMul(x, a) q = MatMul(x, b) y = Sub(p, q) }", **weights
        )
        programs.append(offramp.compile(model, **checks.CUDA, require_full=True))
        uses.append(emulator.memory_in_use())
    del programs[0]
    x = models.floats(3, 512)
    assert_close(programs[0](x), x @ (weights["a"] - weights["b"]))
    return np.diff(uses) / sum(w.nbytes for w in weights.values())


def test_two_programs_with_the_same_weights_share_them_on_the_gpu():
    assert emulator.emulated(memory_for_two_programs) == pytest.approx([1, 0], abs=0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_weights_are_copied_from_a_gpu_however_they_lie():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            whole = torch.randn(4099, 8192, device="cuda")
            whole[1000:3000] = 0
            self.register_buffer("large", whole[1:])
            self.register_buffer("strided", whole[:8, ::2].T)

        def forward(self, x):
            return (x @ self.large.T)[:, :4096] @ self.strided

    module, x = Model(), torch.randn(2, 8192, device="cuda")
    assert_close(offramp.compile(module, example_inputs=(x,), **checks.CUDA)(x), module(x))


def test_compiling_copies_the_weights_once_and_an_empty_cache_not_at_all():
    script = """
        import re, torch, offramp
        def resident(field):
            status = open("/proc/self/status").read()
            return 1024 * int(re.findall(field + r":\\s*(\\d+)", status)[0])
        class Model(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                layers = [torch.nn.Linear(width, width) for _ in range(8)]
                self.layers = torch.nn.Sequential(*layers)
                self.register_buffer("cache", torch.zeros(8 * width, width))
            def forward(self, x):
                self.cache[:1] = x
                return self.layers(x)
        def compiled(model):
            x = model.cache[:1] + 1
            return offramp.compile(model, example_inputs=(x,), backends=["onednn"])
        compiled(Model(8))
        model = Model(2048)
        before = resident("VmRSS")
        program = compiled(model)
        print((resident("VmHWM") - before) / sum(x.nbytes for x in model.parameters()))
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)])
    assert 0.9 < float(output) < 1.25
