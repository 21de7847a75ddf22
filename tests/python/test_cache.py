"""The cache of compiled programs: it must hit when it can, and never give another's program."""

import json
import os
import resource
import shutil

import numpy as np
import onnx
import pytest

import offramp
from support import checks, command, emulator, models

X = models.floats(2, 16)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFRAMP_CACHE_DIR", str(folder := tmp_path / "cache"))
    return folder


def layer(seed=0, alpha=0.1, columns=4, op="LeakyRelu"):
    text = f"(float[N,16] x) => (y) {{ product = MatMul(x, w) y = {op}<alpha={alpha}>(product) }}"
    return models.model(text, w=models.floats(16, columns, seed=seed))


def is_hit(model, **options):
    """Compiles it, and checks its values either way."""
    program = offramp.compile(model, **checks.CPU | options)
    slack = {"rtol": 0.02, "atol": 0.02} if "precision" in options else {}
    checks.assert_same(program.run({"x": X}), checks.onnx_runtime(model, {"x": X}), **slack)
    return program.report.to_dict()["from_cache"]


def test_models_that_differ_in_one_thing_each_get_their_own_answer():
    nudged = layer()
    weights = onnx.numpy_helper.to_array(nudged.graph.initializer[0]).copy()
    weights[-1, -1] += 1
    nudged.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    variants = [layer(), layer(seed=1), nudged, layer(alpha=0.2), layer(op="Elu"), layer(columns=5)]
    assert [is_hit(model) for model in variants] == [False] * len(variants)
    assert [is_hit(model) for model in variants] == [True] * len(variants)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_goes_by_its_contents_not_its_name_or_date(tmp_path, is_external):
    def write(folder, seed):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        external = {"save_as_external_data": is_external, "location": "w", "size_threshold": 0}
        onnx.save(layer(seed), folder / "m.onnx", **external)
        for file in folder.iterdir():
            os.utime(file, (0, 0))
        return folder / "m.onnx"

    assert not is_hit(write(tmp_path / "a", seed=0))
    assert not is_hit(write(tmp_path / "a", seed=1))
    assert is_hit(write(tmp_path / "b", seed=0))


def test_options_that_shape_the_program_are_in_the_key():
    variants = [
        {},
        {"backends": ["reference"]},
        {"shapes": {"x": ((1, 16), (2, 16), (4, 16))}},
        {"shapes": {"x": ((1, 16), (2, 16), (5, 16))}},
        {"precision": "fp16"},
        {"precision": "fp16", "fp32_ops": ["MatMul"]},
        {"fallback_ops": ["MatMul"]},
        {"truncate_long": True},
    ]
    assert not any(is_hit(layer(), **options) for options in variants)
    assert all(is_hit(layer(), threads=1, build_timeout=9, **options) for options in variants)


def test_a_variable_that_steers_builds_is_in_the_key(monkeypatch):
    assert not is_hit(layer())
    monkeypatch.setenv("OFFRAMP_LOG", "error")
    assert is_hit(layer())
    monkeypatch.setenv("OFFRAMP_CUDA_VARIANT", "pointwise")
    assert not is_hit(layer())


@pytest.mark.parametrize("given_as", ["file", "folder", "values"])
def test_samples_are_in_the_key(tmp_path, given_as):
    def compile_on(scale):
        np.savez(tmp_path / "batch.npz", x=X * scale)
        samples = {"file": tmp_path / "batch.npz", "folder": tmp_path, "values": {"x": X * scale}}
        program = offramp.compile(
            layer(), **checks.CPU, precision="fp16", samples=samples[given_as]
        )
        report = program.report.to_dict()
        return report["from_cache"], bool(report["kept_in_fp32"])

    assert compile_on(1) == (False, False)
    assert compile_on(1e6) == (False, True)
    assert compile_on(1e6) == (given_as != "values", True)


@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("options", [{}, {"precision": "fp16", "samples": {"x": X}}])
def test_a_hit_builds_no_engine(driver, options, capfd, debug_log):
    options = options | checks.TENSORRT | {"tensorrt_driver": driver}
    first = offramp.compile(layer(), **options)
    assert "building an engine" in capfd.readouterr().err
    second = offramp.compile(layer(), **options)
    assert "building an engine" not in capfd.readouterr().err
    assert second.report.to_dict() == first.report.to_dict() | {"from_cache": True}
    assert "from the cache" in str(second.report)
    assert "tensorrt" in checks.backends_of(second.report)
    checks.assert_same(second.run({"x": X}), checks.onnx_runtime(layer(), {"x": X}), 0.02, 0.02)


def test_each_target_has_its_own_entry():
    def compile_for(target):
        program = offramp.compile(layer(), backends=["tensorrt"], target=target)
        return program.report.to_dict()["from_cache"]

    assert [compile_for(target) for target in ["sm86", "sm89", "sm86"]] == [False, False, True]


def hits_on_the_gpu(folder):
    backends = [] if checks.HAS_GPU else ["cuda"]
    return [is_hit(layer(seed), backends=backends, cache_dir=folder) for seed in [0, 1, 0, 1]]


def test_programs_for_the_gpu_each_get_their_own_answer(cache, monkeypatch):
    monkeypatch.undo()  # The emulator's process outlives this test, and so would its variable.
    assert emulator.on_a_gpu(hits_on_the_gpu, cache) == [False, False, True, True]


def test_pytorch_models_and_their_lowerings_are_in_the_key():
    import torch

    @torch.library.custom_op("tests::cached", mutates_args=())
    def cached(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    cached.register_fake(torch.empty_like)

    class Net(torch.nn.Linear):
        def forward(self, x):
            return cached(super().forward(x))

    def compile_and_check(module, added):
        program = offramp.compile(module, example_inputs=(x := torch.from_numpy(X),), **checks.CPU)
        torch.testing.assert_close(program(x), module(x) - 1 + added)
        return program.report.to_dict()["from_cache"]

    one, other = Net(16, 4), Net(16, 4)
    assert not compile_and_check(one, 1)  # PyTorch runs the operator.
    offramp.register_lowering("tests::cached", lambda x: x + 2)
    assert [compile_and_check(net, 2) for net in (one, other, one)] == [False, False, True]
    offramp.register_lowering("tests::cached", lambda x: x + 3)
    assert not compile_and_check(one, 3)


def test_a_damaged_entry_is_a_miss_and_is_replaced(cache):
    is_hit(layer())
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in [b"", whole[:-1], whole[:-9] + b"\x7f" * 9, whole[::-1]]:
        entry.write_bytes(damaged)
        assert [is_hit(layer()), is_hit(layer())] == [False, True]


def test_a_full_disk_is_a_miss_and_spoils_no_saved_file(cache, tmp_path):
    offramp.compile(layer(1), **checks.CPU, no_cache=True).save(path := tmp_path / "m.ofr")
    saved = path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        hits = [is_hit(layer()), is_hit(layer())]
        with pytest.raises(offramp.Error, match=r"cannot write .*m\.ofr"):
            offramp.compile(layer(), **checks.CPU).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert hits == [False, False]
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert path.read_bytes() == saved


def test_a_folder_that_cannot_be_written_is_a_miss(tmp_path, capfd):
    (tmp_path / "file").touch()
    assert not any(is_hit(layer(), cache_dir=tmp_path / "file" / "cache") for _ in range(2))
    assert capfd.readouterr().err == ""


def test_where_the_cache_lies(tmp_path, cache, monkeypatch):
    assert not any(is_hit(layer(), no_cache=True) for _ in range(2))
    assert not cache.exists()
    monkeypatch.delenv("OFFRAMP_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable, folder in [("HOME", ".cache/offramp"), ("XDG_CACHE_HOME", "offramp")]:
        monkeypatch.setenv(variable, str(tmp_path))
        assert not is_hit(layer())
        assert len(list((tmp_path / folder).iterdir())) == 1


def test_the_least_recently_used_program_goes_first(cache):
    is_hit(layer(0))
    (entry,) = cache.iterdir()
    limit = entry.stat().st_size * 5 // 2
    hits = [is_hit(layer(seed), cache_limit=limit) for seed in [1, 0, 2, 0, 1]]
    assert hits == [False, True, False, True, False]


def test_the_command_lists_and_clears_only_what_is_ours(cache, tmp_path):
    def entries(*arguments):
        result = command.succeeds("cache", *arguments, "--json", program=command.NATIVE)
        return json.loads(result.stdout)["entries"]

    assert entries() == []
    onnx.save(layer(), tmp_path / "m.onnx")
    is_hit(tmp_path / "m.onnx")
    (cache / "notes.txt").write_text("mine")
    assert [entry["label"] for entry in entries()] == ["m.onnx, for the CPU"]
    assert "m.onnx" in command.succeeds("cache", program=command.NATIVE).stdout
    assert entries("--cache-dir", tmp_path) == []
    assert entries("clear") == []
    assert [file.name for file in cache.iterdir()] == ["notes.txt"]
