"""PyTorch models from Python: what `compile` takes, and how its programs are called."""

import copy
import dataclasses
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import offramp
from support import checks, command

DEVICE = "cuda" if checks.HAS_GPU else "cpu"
BATCH = Dim("batch", max=64)
Pair = namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Features:
    values: torch.Tensor
    mask: torch.Tensor | None = None


torch.export.register_dataclass(Features, serialized_type_name="tests.Features")


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.trunk, self.left, self.right = nn.Linear(8, 8), nn.Linear(8, 3), nn.Linear(8, 2)
        self.requires_grad_(False).eval()

    def forward(self, x):
        shared = self.trunk(x).tanh()
        return {"scores": self.left(shared), "boxes": self.right(shared)}


class Nested(nn.Module):
    def forward(self, items, scale, *, extra, flip=False):
        x = items[1]["a"] * scale + items[0]
        return [x - extra, None], {"flip": flip, "x": -x if flip else x, "rows": x.shape[0]}


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x):
        return self.formula(x)


def nested_arguments(rows):
    a, b, c = torch.randn(3, rows, 2)
    return {"items": [a, {"a": b}], "scale": 2, "extra": c, "flip": True}


def heads_program(**options):
    example = torch.randn(2, 8)
    return offramp.compile(Heads(), example_inputs=example, dynamic_shapes=({0: BATCH},), **options)


@pytest.fixture(scope="module")
def heads():
    program = heads_program(**checks.TENSORRT, require_full=True)
    checks.assert_one_engine(program)
    return program


@pytest.fixture(scope="module")
def nested():
    rows = {0: BATCH}
    dynamic = {"items": [rows, {"a": rows}], "scale": None, "extra": rows, "flip": None}
    return offramp.compile(Nested(), example_inputs=nested_arguments(2), dynamic_shapes=dynamic)


def test_a_module_runs_at_any_batch_size(heads):
    for rows in (1, 5):
        x = torch.randn(rows, 8)
        results = heads(x.to(DEVICE))
        assert results["boxes"].device.type == DEVICE
        assert_close(results, Heads()(x), check_device=False)


def test_dynamic_shapes_may_be_given_by_tensor():
    example, shapes = torch.randn(2, 8), torch.export.ShapesCollection()
    shapes[example] = {0: BATCH}
    program = offramp.compile(Heads(), example_inputs=example, dynamic_shapes=shapes)
    assert_close(program(x := torch.randn(5, 8)), Heads()(x))


@pytest.mark.filterwarnings("error:No complete tensor")
def test_weights_may_skip_and_repeat_elements():
    class Strided(nn.Module):
        def __init__(self):
            super().__init__()
            self.skips = nn.Parameter(torch.randn(3, 8, device=DEVICE)[:, 1::2], False)
            self.register_buffer("repeats", torch.randn(3, 1, device=DEVICE).expand(3, 4))
            self.constant = torch.randn(4, 6, device=DEVICE).T[3:]

        def forward(self, x):
            return x * self.skips + x * self.repeats + (x - self.constant)

    model, x = Strided(), torch.randn(3, 4, device=DEVICE)
    assert_close(offramp.compile(model, example_inputs=x)(x), model(x))


def test_an_exported_program_is_explained_and_left_as_it_was():
    exported = torch.export.export(Heads(), (torch.randn(2, 8),))
    before = str(exported)
    nodes = offramp.explain(exported, target="sm89").to_dict()["nodes"]
    assert {node["backend"] for node in nodes} == {"tensorrt"}
    assert {"trunk", "left", "right"} <= {node["module"] for node in nodes}
    assert str(exported) == before
    assert exported.example_inputs is not None


def test_arguments_and_results_nest_as_in_the_source_also_after_loading(nested, tmp_path):
    nested.save(tmp_path / "m.ofr")
    given = nested_arguments(5)
    expected = Nested()(**given)
    for program in (nested, offramp.load(tmp_path / "m.ofr")):
        assert_close(program(**given), expected)
        results = program(given["items"], 2, flip=True, extra=given["extra"])
        assert_close(results, expected)
        assert (results[1]["flip"], type(results[1]["rows"])) == (True, int)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 3}, "scale is 3, but the export fixed it at 2"),
        ({"flip": False}, "flip is False"),
        ({"items": [torch.ones(2, 2)]}, "items has 1 items, but must have 2"),
        ({"items": [torch.ones(2, 2), {"b": 0}]}, r"items\[1\] has the keys \['b'\]"),
        ({"items": torch.ones(2, 2)}, "items is a Tensor"),
        ({"other": 1}, "was exported with"),
    ],
)
def test_a_call_unlike_the_example_is_refused(nested, change, message):
    with pytest.raises(offramp.Error, match=message):
        nested(**nested_arguments(2) | change)


def test_a_models_own_classes_go_in_and_out(tmp_path):
    model = Formula(lambda x: (Pair(x.values - 1, x.values + 1), Features(x.values * 2)))
    given = Features(torch.randn(3))
    program = offramp.compile(model, example_inputs=(given,))
    pair, features = program(given)
    assert_close((pair.high, features.values), (given.values + 1, given.values * 2))
    with pytest.raises(offramp.Error, match="x is a Features"):
        program(Features(None, given.values))

    program.save(tmp_path / "m.ofr")
    loaded_pair, loaded_features = offramp.load(tmp_path / "m.ofr")(given)
    assert_close((loaded_pair, loaded_features.values), (tuple(pair), features.values))


def test_an_input_that_the_model_writes_is_written():
    model = Formula(lambda x: x.add_(1) * 2)
    program = offramp.compile(model, example_inputs=torch.zeros(2, 3))
    ours = torch.randn(3, 2, device=DEVICE).T
    theirs = ours.clone()
    assert_close((program(ours), ours), (model(theirs), theirs))


WITHOUT_TORCH = """
import sys, numpy as np, offramp
results = offramp.load(sys.argv[1])(x=np.load(sys.argv[2]))
assert "torch" not in sys.modules
np.savez(sys.argv[3], **results)
"""


@pytest.mark.parametrize("maker", ["python", "native"])
def test_saved_outputs_keep_their_names_and_order_in_a_process_without_torch(
    maker, heads, tmp_path
):
    paths = [tmp_path / name for name in ("m.ofr", "x.npy", "y.npz")]
    x = torch.randn(3, 8)
    if maker == "python":
        heads.save(paths[0])
    else:
        torch.export.save(torch.export.export(Heads(), (x,)), tmp_path / "m.pt2")
        command.succeeds("compile", tmp_path / "m.pt2", "-o", paths[0], program=command.NATIVE)
    np.save(paths[1], x.numpy())
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *paths], check=True)
    results = dict(np.load(paths[2]))
    assert list(results) == [port.name for port in heads.outputs] == ["scores", "boxes"]
    checks.assert_same(results, list(Heads()(x).values()))


def test_a_transposed_bfloat16_view_into_a_linear_layer_is_right_every_time():
    layer = nn.Linear(16, 4).requires_grad_(False).bfloat16()
    example = torch.zeros(8, 16, dtype=torch.bfloat16)
    program = offramp.compile(layer, example_inputs=example, **checks.TENSORRT)
    checks.assert_one_engine(program)
    for _ in range(100):
        x = torch.randn(16, 8).bfloat16()
        assert_close(program(x.to(DEVICE).T).cpu(), layer(x.T), rtol=2**-6, atol=2**-6)


def test_any_strides_are_read_rightly(heads):
    base = torch.randn(9, 17, device=DEVICE)
    for x in (base[1:5, 3:11], base[::2, 1::2], base[0, :8].expand(4, 8), base.view(-1)[1:9][None]):
        assert_close(heads(x), Heads()(x.cpu()), check_device=False)


def test_threads_compile_exports_at_once():
    x = torch.randn(2, 8)
    models = [nn.Sequential(*(nn.Linear(8, 8) for _ in range(20))).eval() for _ in range(8)]
    exports = [torch.export.export(model, (x,)) for model in models]
    with ThreadPoolExecutor(8) as pool:
        programs = list(pool.map(lambda export: offramp.compile(export, **checks.CPU), exports))
    for model, program in zip(models, programs, strict=True):
        assert_close(program(x), model(x))


def test_threads_with_different_shapes(heads):
    model = Heads()

    def work(thread):
        for call in range(200):
            x = torch.randn(1 + thread + call % 2, 8)
            assert_close(heads(x.to(DEVICE)), model(x), check_device=False)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@checks.needs_gpu
def test_each_thread_is_served_on_its_current_stream_around_a_fallback():
    program = heads_program(**checks.TENSORRT, fallback_ops=["tanh"])
    assert checks.backends_of(program.report) == ["tensorrt", "reference", "tensorrt"]
    model = copy.deepcopy(Heads()).cuda()

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(50):
                # A call on any other stream would read the input before it is written.
                torch.cuda._sleep(1_000_000)
                x = torch.randn(8, 1 + thread, device="cuda").T
                assert_close(program(x), model(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@checks.needs_gpu
def test_a_call_only_queues_work_and_its_results_are_pytorchs_memory(heads):
    x = torch.randn(4, 8, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            heads(x)
        before = torch.cuda.memory_allocated()
        torch.cuda._sleep(2_000_000_000)
        results = heads(x)
        assert not stream.query()
        assert torch.cuda.memory_allocated() > before
        assert_close(results, Heads()(x.cpu()), check_device=False)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 6)

    def forward(self, x, shift: float = 0.5):
        return (self.layer(x).relu() + shift).view(x.size(0), 2, 3)


@pytest.mark.parametrize("form", ["scripted", "traced file"])
def test_torchscript(form, tmp_path):
    model = Scripted().eval()
    if form == "scripted":
        source = torch.jit._script.script(model)
    else:
        torch.jit._trace.trace(model, torch.randn(3, 4)).save(source := tmp_path / "m.pt")
    program = offramp.compile(
        source,
        example_inputs=torch.randn(2, 4),
        dynamic_shapes={"x": {0: BATCH}},
        **checks.TENSORRT,
    )
    checks.assert_one_engine(program)
    x = torch.randn(5, 4)
    assert_close(program(x=x), model(x))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Heads(), {}, "hint: pass example_inputs"),
        (Heads(), {"example_inputs": (1, 2)}, r"do not fit forward\(x\)"),
        (Heads(), {"example_inputs": torch.ones(2, 3)}, "PyTorch cannot export"),
        (Heads(), {"example_inputs": torch.ones(2, 8), "bakends": []}, 'no option "bakends"'),
        ("model.onnx", {"example_inputs": ()}, "only for a PyTorch module"),
    ],
)
def test_what_cannot_be_compiled_says_why(model, options, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.compile(model, **options)
