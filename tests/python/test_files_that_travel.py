"""An .ofr file on a machine other than the one that it was built for."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import offramp
from support import checks, command, emulator, models, program_files

W = models.floats(3, 4)
X = models.floats(2, 3)
MODEL = models.model(
    "(float[N,3] x) => (z, a) { trunk = MatMul(x, w) z = Tanh(trunk) a = Relu(trunk) }", w=W
)
EXPECTED = checks.onnx_runtime(MODEL, {"x": X})
RANGE = {"x": ((1, 3), (2, 3), (8, 3))}


@pytest.fixture(scope="module")
def for_sm89(tmp_path_factory):
    path = tmp_path_factory.mktemp("travel") / "m.ofr"
    offramp.compile(MODEL, backends=["tensorrt"], target="sm89", shapes=RANGE).save(path)
    return path


def test_outputs_keep_their_names_and_order_in_a_new_process(for_sm89):
    code = """if True:
        import json, sys, numpy, offramp
        outputs = offramp.load(sys.argv[1]).run({"x": numpy.float32(json.loads(sys.argv[2]))})
        print(json.dumps({name: y.tolist() for name, y in outputs.items()}))"""
    line = [sys.executable, "-c", code, for_sm89, json.dumps(X.tolist())]
    outputs = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    assert list(outputs) == ["z", "a"]
    checks.assert_same([X.dtype.type(y) for y in outputs.values()], EXPECTED)


def test_no_rebuild_refuses_a_file_for_a_gpu_that_is_not_here(for_sm89, capfd):
    checks.assert_same(offramp.load(for_sm89)(X), EXPECTED)
    if "which is not here" not in capfd.readouterr().err:
        pytest.skip("this GPU is an sm89")
    with pytest.raises(offramp.Error, match="built for sm89, which is not here, and no_rebuild"):
        offramp.load(for_sm89, no_rebuild=True)


def test_an_engine_of_another_tensorrt_is_built_again(for_sm89, tmp_path, capfd):
    path = tmp_path / "old.ofr"
    program_files.edit_regions(for_sm89, path, library="TensorRT 8.6")
    program = offramp.load(path)
    assert "building an engine again: it was built by TensorRT 8.6" in capfd.readouterr().err
    checks.assert_one_engine(program)
    checks.assert_same(program(X), EXPECTED)


def load_on_the_gpu(path, no_rebuild):
    try:
        program = offramp.load(path, no_rebuild=no_rebuild)
    except offramp.Error as error:
        return str(error)
    checks.assert_same(program(X), EXPECTED)
    return checks.backends_of(program.report)


def save_on_the_gpu(path, options):
    offramp.compile(MODEL, **options).save(path)


ON_EACH_BACKEND = [checks.CUDA] + [
    pytest.param(options, marks=checks.needs_gpu) for options in [{"backends": ["tensorrt"]}, {}]
]


@pytest.mark.parametrize("options", ON_EACH_BACKEND, ids=str)
def test_no_rebuild_takes_a_file_only_as_it_is(tmp_path, options):
    path, other = tmp_path / "m.ofr", tmp_path / "other.ofr"
    emulator.on_a_gpu(save_on_the_gpu, path, options)
    backends = emulator.on_a_gpu(load_on_the_gpu, path, True)
    assert backends in (["cuda"], ["tensorrt"])

    for change, reason in [({"capability": 70}, "for sm70"), (None, "holds no")]:
        program_files.edit_regions(path, other, **change or {}, drop=change is None)
        refusal = emulator.on_a_gpu(load_on_the_gpu, other, True)
        assert re.search(f"no_rebuild forbids .*{reason}", refusal)
        assert emulator.on_a_gpu(load_on_the_gpu, other, False) == backends


LOAD_AND_LIST_LIBRARIES = """
import sys, numpy as np, offramp
from support import emulator
emulator.ensure_gpu()
program = offramp.load(sys.argv[1], no_rebuild=True)
program(np.ones((5, 3), np.float32))
print(program.report.to_dict()["backends"], open("/proc/self/maps").read())
"""


def test_a_program_on_cuda_starts_no_compiler(tmp_path):
    options = {"backends": ["cuda", "tensorrt"], "reproducible": True}
    emulator.on_a_gpu(save_on_the_gpu, path := tmp_path / "m.ofr", options)
    line = [sys.executable, "-c", LOAD_AND_LIST_LIBRARIES, path]
    result = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parent)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("['cuda', 'tensorrt', 'reference']")
    assert not re.findall(r"lib(?:offramp_tensorrt|tensorrt|nvrtc)\S*", result.stdout)


def test_an_engine_with_no_range_is_saved_with_kernels_for_any_size(tmp_path):
    def backends_in(**options):
        program = offramp.compile(MODEL, target="sm89", **options)
        program.save(path := tmp_path / "m.ofr")
        assert offramp.load(path).report.to_dict() == program.report.to_dict()
        (region,) = program.report.to_dict()["regions"]
        file = json.loads(
            command.succeeds("inspect", path, "--json", program=command.NATIVE).stdout
        )
        return region["standby"], [saved["backend"] for saved in file["regions"]]

    assert backends_in() == ("cuda", ["cuda", "tensorrt"])
    assert backends_in(shapes=RANGE) == ("", ["tensorrt"])


def test_kernels_of_a_later_cuda_are_compiled_again(tmp_path):
    path, later = tmp_path / "m.ofr", tmp_path / "later.ofr"
    emulator.on_a_gpu(save_on_the_gpu, path, checks.CUDA)
    program_files.edit_regions(path, later, cuda=99)
    assert "compiled for CUDA 99" in emulator.on_a_gpu(load_on_the_gpu, later, True)
    assert emulator.on_a_gpu(load_on_the_gpu, later, False) == ["cuda"]


def run_without_rebuilding(path, x):
    return offramp.load(path, no_rebuild=True)(x)


def test_kernels_for_a_target_serve_it_with_any_count_of_multiprocessors(tmp_path):
    model = models.model(
        "(float[300,2000] x) => (y) { y = ReduceMax<keepdims=0>(x, axes) }", axes=np.int64([1])
    )
    offramp.compile(model, **checks.CUDA, target="sm75").save(path := tmp_path / "m.ofr")
    x = models.floats(300, 2000)
    checks.assert_same([emulator.emulated(run_without_rebuilding, path, x)], [x.max(1)])


LOAD_AND_CALL = """
import sys, numpy as np, offramp
from support import emulator
emulator.ensure_gpu()
offramp.set_log_level("debug")
program = offramp.load(sys.argv[1])
for rows, columns in [(1, 1), (3, 7), (2000, 3), (2, 30000)]:
    x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns) % 17
    assert program(x).tolist() == x.max(1).tolist()
"""


def save_with_any_shape(path):
    text = "(float[N,M] x) => (y) { y = ReduceMax<keepdims=0>(x, axes) }"
    offramp.compile(models.model(text, axes=np.int64([1])), **checks.CUDA).save(path)


def test_the_saved_kernels_serve_any_shape(tmp_path):
    emulator.on_a_gpu(save_with_any_shape, path := tmp_path / "m.ofr")
    line = [sys.executable, "-c", LOAD_AND_CALL, path]
    result = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parent)
    assert result.returncode == 0, result.stderr
    assert "compiling the kernel" not in result.stderr
    assert "a step does" not in result.stderr


@checks.needs_gpu
def test_no_rebuild_serves_any_rows_of_a_product_that_was_timed_at_few(tmp_path):
    w = models.floats(4096, 256, dtype=np.float16) / 64
    model = models.model("(float16[N,4096] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", w=w)
    shapes = {"x": ((1, 4096), (64, 4096), (9000, 4096))}
    offramp.compile(model, **checks.CUDA, shapes=shapes).save(tmp_path / "m.ofr")
    program = offramp.load(tmp_path / "m.ofr", no_rebuild=True)
    for rows in (1, 64, 700, 9000):
        x = models.floats(rows, 4096, dtype=np.float16)
        assert checks.relative_error(program(x), np.tanh(np.float32(x) @ np.float32(w))) < 5e-3


@checks.needs_gpu
def test_no_rebuild_builds_no_engine_for_a_new_shape(tmp_path):
    model = models.model("(float[N,4] x) => (y) { y = Tanh(x) }")
    offramp.compile(model, **checks.TENSORRT).save(tmp_path / "m.ofr")
    program = offramp.load(tmp_path / "m.ofr", no_rebuild=True)
    with pytest.raises(offramp.Error, match="no_rebuild forbids building an engine"):
        program(models.floats(5000, 4))
    checks.assert_same([program(x := models.floats(9, 4))], [np.tanh(x)])


def test_the_kernels_of_a_branch_are_saved_too(tmp_path):
    def count_kernels(otherwise):
        model = models.model(f"""(bool c, float[4] x) => (y) {{
            y = If<then_branch = a () => (p) {{ p = Exp(x) }},
                   else_branch = b () => (q) {{ q = {otherwise}(x) }}>(c) }}""")
        offramp.compile(model, **checks.CUDA, target="sm89").save(path := tmp_path / "m.ofr")
        file = json.loads(
            command.succeeds("inspect", path, "--json", program=command.NATIVE).stdout
        )
        return sum(region["kernels"] for region in file["regions"])

    assert count_kernels("Tanh") == count_kernels("Exp") + 1


@pytest.mark.skipif(checks.HAS_GPU, reason="it is about a machine with no GPU")
def test_with_no_gpu_a_file_falls_back_and_says_so(tmp_path, capfd):
    emulator.on_a_gpu(save_on_the_gpu, path := tmp_path / "m.ofr", checks.CUDA)
    checks.assert_same(offramp.load(path)(X), EXPECTED)
    assert re.search("what cuda built .* so it runs on the CPU", capfd.readouterr().err)
    with pytest.raises(offramp.Error, match="cannot be used, and no_rebuild is set"):
        offramp.load(path, no_rebuild=True)


def test_no_rebuild_is_for_loading(tmp_path):
    offramp.compile(MODEL, **checks.CPU).save(path := tmp_path / "m.ofr")
    checks.assert_same(offramp.load(path, no_rebuild=True)(X), EXPECTED)
    with pytest.raises(offramp.OptionError, match="only for loading"):
        offramp.compile(MODEL, no_rebuild=True)


def test_saving_over_a_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "m.ofr").touch(0o600)
    offramp.compile(MODEL, **checks.CPU).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_inspect_says_what_a_file_holds(for_sm89):
    def inspect(*arguments):
        return command.run("inspect", *arguments, program=command.NATIVE)

    file = json.loads(inspect(for_sm89, "--json").stdout)
    assert file["bytes"] == for_sm89.stat().st_size
    assert file["weight_bytes"] == W.nbytes
    assert file["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 3]}]
    assert [output["name"] for output in file["outputs"]] == ["z", "a"]
    assert file["sizes"] == {"N": [1, 8]}
    assert file["options"].keys() == {"backends", "target", "shapes"}
    (region,) = file["regions"]
    assert (region["backend"], region["target"]) == ("tensorrt", "sm89")
    assert region["library"] in inspect(for_sm89).stdout
    assert '"N" in 1..8, tuned for' in inspect(for_sm89).stdout
    refusal = inspect(__file__)
    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert "cannot inspect" in refusal.stderr
