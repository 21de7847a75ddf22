"""What refit takes and refuses, and what running programs see of it."""

import json
import threading

import numpy as np
import onnx
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

import offramp
from support import command
from support.checks import assert_same, onnx_runtime
from support.models import floats, model

X = floats(2, 8)


def dense(seed=0):
    return {"w": floats(8, 8, seed=seed), "b": floats(8, seed=seed)}


def layer(weights, last="Relu"):
    text = f"(float[N, 8] x) => (float[N, 8] y) {{ h = Gemm<transB=1>(x, w, b) y = {last}(h) }}"
    return model(text, **weights)


def refittable(source, **options):
    return offramp.compile(source, refittable=True, **{"backends": ["reference"]} | options)


def assert_has(program, weights):
    assert_same(program.run({"x": X}), onnx_runtime(layer(weights), {"x": X}))


def write_shards(weights, folder):
    for name, value in weights.items():
        safetensors.numpy.save_file({name: value}, folder / f"{name}.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in weights}}))
    return index


@pytest.mark.parametrize(
    "form", ["numpy", "torch", "safetensors", "shards", "npz", "onnx", "proto"]
)
def test_each_form_of_weights(form, tmp_path):
    new = dense(1)
    safetensors.numpy.save_file(new, tmp_path / "new.safetensors")
    np.savez(tmp_path / "new.npz", **new)
    onnx.save(layer(new), tmp_path / "new.onnx")
    forms = {
        "numpy": {name: np.asfortranarray(value) for name, value in new.items()},
        "torch": {name: nn.Parameter(torch.from_numpy(value)) for name, value in new.items()},
        "shards": write_shards(new, tmp_path),
        "proto": layer(new),
    }
    program = refittable(layer(dense()))
    program.refit(forms.get(form, tmp_path / f"new.{form}"))
    assert_has(program, new)


def test_subsets_add_up_and_are_copied():
    program, new = refittable(layer(dense())), dense(1)
    program.refit({"w": new["w"]})
    assert_has(program, dense() | {"w": new["w"]})
    program.refit({"b": new["b"]})
    new["w"][:] = new["b"][:] = 0
    assert_has(program, dense(1))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"module.b": floats(8)}, '"module.b" is no weight of the model, though "b" is'),
        ({"b": floats(9)}, r'"b" is float32\[9\], but must be float32\[8\]'),
        ({"b": np.arange(8)}, r'"b" is int64\[8\], but must be float32\[8\]'),
        ({"b": np.full(8, 1e300)}, '"b" holds 1e.300, which does not fit float32'),
        ({"b": "text"}, 'weight "b"'),
        ({"c": X, "d": X}, '(?s)2 weights do not fit.*"c".*"d"'),
    ],
)
def test_a_wrong_weight_changes_nothing(wrong, message):
    program = refittable(layer(dense()))
    with pytest.raises(offramp.Error, match=message):
        program.refit({"w": dense(1)["w"]} | wrong)
    assert_has(program, dense())


def test_other_mistakes(tmp_path):
    program = refittable(layer(dense()))
    whole = safetensors.numpy.save(dense(1))
    (tmp_path / "cut.safetensors").write_bytes(whole[:-1])
    (tmp_path / "index.json").write_text('{"weight_map": {"w": "../w.safetensors"}}')
    torch.save({}, tmp_path / "pickled.pt")
    for wrong, message in [
        (layer(dense(1), "Tanh"), "(?s)another structure.*relu.*tanh"),
        (tmp_path / "cut.safetensors", "cut short"),
        (tmp_path / "index.json", "beside the index"),
        (tmp_path / "pickled.pt", "pickle"),
        ({}, "no weights"),
        (3, "this is a int"),
    ]:
        with pytest.raises(offramp.Error, match=message):
            program.refit(wrong)
    assert_has(program, dense())
    with pytest.raises(offramp.Error, match="not refittable"):
        offramp.compile(layer(dense()), backends=["reference"]).refit(dense(1))
    with pytest.raises(offramp.OptionError, match="samples"):
        refittable(layer(dense()), precision="fp16", samples=[{"x": X}])


def test_what_the_importer_read_is_fixed():
    text = """(float[1, 1, 2, 2] x) => (float[?, ?, ?, ?] y, float[4] z, float[9] v)
        { y = Resize(x, , scales) z = Neg(scales) v = Neg(w) }"""
    weights = {"scales": np.float32([1, 1, 2, 2]), "w": floats(9)}
    program = refittable(model(text, **weights))
    assert program.outputs[0].shape == (1, 1, 4, 4)
    program.refit(weights | {"w": floats(9, seed=1)})
    assert_same([program(floats(1, 1, 2, 2))[2]], [-floats(9, seed=1)])
    with pytest.raises(offramp.Error, match='"scales" has other values, but is fixed'):
        program.refit({"scales": np.float32([1, 1, 3, 3])})


def test_a_branch_follows_the_weights():
    text = """(float[2, 8] x) => (float[2, 8] y) {
        sum = ReduceSum<keepdims=0>(w)
        positive = Greater(sum, zero)
        y = If(positive) <then_branch = a () => (float[2, 8] p) { p = Mul(x, w) },
                          else_branch = b () => (float[2, 8] q) { q = Add(x, w) }>
    }"""
    w = np.abs(floats(8))
    program = refittable(model(text, w=w, zero=np.float32(0)))
    assert_same([program(X)], [X * w])
    program.refit({"w": -w})
    assert_same([program(X)], [X - w])


class Tied(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.head = nn.Embedding(10, 8), nn.Linear(8, 10)
        self.head.weight = self.embed.weight
        self.spare = nn.Linear(2, 2)
        self.register_buffer("offset", torch.randn(8), persistent=False)

    def forward(self, ids):
        return self.head(self.embed(ids) + self.offset)


@torch.no_grad()
def test_pytorch_models_with_tied_and_unused_weights(tmp_path):
    ids = torch.tensor([1, 5, 2])
    program = refittable(Tied(0), example_inputs=(ids,))

    def check(source, module):
        program.refit(source)
        torch.testing.assert_close(program(ids), module(ids))

    check(Tied(1), Tied(1))
    check(torch.export.export(Tied(2), (ids,)), Tied(2))
    torch.export.save(torch.export.export(Tied(3), (ids,)), tmp_path / "new.pt2")
    check(tmp_path / "new.pt2", Tied(3))
    for seed, left_out in enumerate(["embed.weight", "head.weight"], 4):
        module = Tied(seed)
        module.offset = Tied(3).offset
        state = {name: x for name, x in module.state_dict().items() if name != left_out}
        safetensors.torch.save_file(state, tmp_path / "new.safetensors")
        check(tmp_path / "new.safetensors", module)
    with pytest.raises(offramp.Error, match="is one tensor with"):
        program.refit({"embed.weight": torch.ones(10, 8), "head.weight": torch.zeros(10, 8)})


def test_floats_are_rounded_to_the_models_type():
    text = "(float16[8] x) => (float16[8] y) { y = Add(x, w) }"
    program = refittable(model(text, w=floats(8, dtype=np.float16)))
    for w in [torch.randn(8), torch.randn(8).bfloat16()]:
        program.refit({"w": w})
        np.testing.assert_array_equal(program(np.zeros(8, np.float16)), w.half().numpy())


def test_files_and_the_cache(tmp_path):
    source, options = layer(dense()), {"cache_dir": tmp_path / "cache"}
    for is_cached in [False, True, True]:
        program = refittable(source, **options)
        assert program.report.to_dict()["from_cache"] == is_cached
        assert_has(program, dense())
        program.refit({"w": dense(1)["w"]})
        assert_has(program, dense() | {"w": dense(1)["w"]})
    program.save(tmp_path / "model.ofr")
    loaded = offramp.load(tmp_path / "model.ofr")
    loaded.refit({"b": dense(1)["b"]})
    assert_has(loaded, dense(1))


def test_the_command(tmp_path):
    path, weights = tmp_path / "model.ofr", tmp_path / "new.safetensors"
    refittable(layer(dense())).save(path)
    safetensors.numpy.save_file(dense(1), weights)
    command.succeeds("refit", path, weights, "-o", path, program=command.NATIVE)
    assert_has(offramp.load(path), dense(1))
    safetensors.numpy.save_file({"other": X}, weights)
    result = command.run("refit", path, weights, "-o", path, program=command.NATIVE)
    assert result.returncode == 1
    assert '"other" is no weight' in result.stderr
    assert_has(offramp.load(path), dense(1))


def test_each_call_sees_one_generation_and_no_refit_is_lost():
    text = "(float[64] x) => (float[64] y) { h = Add(x, a) y = Sub(h, b) }"
    zeros = np.zeros(64, np.float32)
    program = refittable(model(text, a=zeros, b=zeros))
    done, results = threading.Event(), []

    def call(run):
        while not done.is_set():
            results.append(run({"x": zeros})["y"].any())

    callers = [threading.Thread(target=call, args=(x.run,)) for x in [program, program.context()]]
    for thread in callers:
        thread.start()
    for step in range(30):
        program.refit({"a": zeros + step, "b": zeros + step})
    done.set()
    for thread in callers:
        thread.join()
    assert results
    assert not any(results)

    def count_up(name, last):
        for step in range(last + 1):
            program.refit({name: zeros + step})

    writers = [threading.Thread(target=count_up, args=x) for x in [("a", 40), ("b", 35)]]
    for thread in writers:
        thread.start()
    for thread in writers:
        thread.join()
    assert_same([program(zeros)], [zeros + 5])
