import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import pytest

import offramp
from offramp import _core
from support import checks, command, models
from support.checks import TENSORRT, drivers, needs_gpu

MODEL = models.model(
    """(float[64, 256] x) => (float[64, 64] y) {
        product = MatMul(x, w)
        turned = Transpose(product)
        y = MatMul(product, turned)
    }""",
    w=models.floats(256, 256),
)
INPUTS = {"x": models.floats(64, 256)}
DLA = {"precision": "fp16", "dla_core": 0}
SETTINGS = {
    "workspace_limit": ("1GiB", "MemoryPoolType.WORKSPACE is 1073741824"),
    "optimization_level": (1, "builder_optimization_level is 1"),
    "timing_iterations": (4, "avg_timing_iterations is 4"),
    "auxiliary_streams": (0, "max_aux_streams is 0"),
    "sparsity": (True, "BuilderFlag.SPARSE_WEIGHTS is 1"),
    "debuggable": (True, "BuilderFlag.DEBUG is 1"),
    "weight_streaming": (0, "BuilderFlag.WEIGHT_STREAMING is 1"),
}
on_rtx = pytest.mark.skipif(
    "RTX" not in _core.describe_driver("python"), reason="it is about TensorRT for RTX"
)


def held_by_builder(capfd):
    return set(re.findall(r"the builder's (.*)", capfd.readouterr().err))


@pytest.mark.parametrize("driver", drivers())
def test_the_builder_holds_each_setting_and_no_other(driver, capfd, debug_log):
    options = {name: value for name, (value, _) in SETTINGS.items()}
    checks.assert_one_engine(offramp.compile(MODEL, **TENSORRT, **options, tensorrt_driver=driver))
    assert held_by_builder(capfd) == {held for _, held in SETTINGS.values()}
    offramp.compile(MODEL, **TENSORRT, tensorrt_driver=driver)
    assert held_by_builder(capfd) == set()


@needs_gpu
@pytest.mark.parametrize("driver", drivers())
@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_asks_for_tensorrt_and_keeps_the_values(name, driver, tmp_path):
    program = offramp.compile(MODEL, **{name: SETTINGS[name][0]}, tensorrt_driver=driver)
    program.save(tmp_path / "m.ofr")
    expected = checks.onnx_runtime(MODEL, INPUTS)[0]
    for each in (program, offramp.load(tmp_path / "m.ofr", tensorrt_driver=driver)):
        checks.assert_one_engine(each)
        for _ in range(3):
            assert checks.relative_error(each.run(INPUTS)["y"], expected) < 1e-5


@on_rtx
@pytest.mark.parametrize("driver", drivers())
def test_a_build_that_a_setting_spoils_does_not_fall_back(driver):
    with pytest.raises(offramp.OptionError, match=r"only without workspace_limit=1: .*workspace"):
        offramp.compile(MODEL, **TENSORRT, workspace_limit=1, tensorrt_driver=driver)


@on_rtx
def test_only_a_guessed_range_is_narrowed_to_suit_a_setting():
    model = models.model(
        """(float[rows, 4096] x) => (float[rows, rows] y) {
            product = MatMul(x, w)
            turned = Transpose(product)
            y = MatMul(product, turned)
        }""",
        w=models.floats(4096, 64),
    )
    options = TENSORRT | {"workspace_limit": "64MiB"}
    checks.assert_one_engine(offramp.compile(model, **options))
    with pytest.raises(offramp.OptionError, match=r"1\.\.40000 only without workspace_limit"):
        offramp.compile(model, **options, shapes={"x": ((1, 4096), (1, 4096), (40000, 4096))})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workspace_limit": 0}, "workspace_limit is 0"),
        ({"workspace_limit": -1}, "workspace_limit: it must be a size"),
        ({"workspace_limit": 2**63}, "workspace_limit is 9223372036854775808"),
        ({"optimization_level": 6}, "optimization_level is 6, but must lie in 0..5"),
        ({"optimization_level": 2**64 - 1}, "optimization_level: the number 18446"),
        ({"timing_iterations": 0}, "timing_iterations is 0"),
        ({"auxiliary_streams": -1}, "auxiliary_streams is -1"),
        ({"auxiliary_streams": 2**32}, "auxiliary_streams is 4294967296"),
        ({"weight_streaming": True}, "weight_streaming: it must be a size"),
        ({"hardware_compatibility": "volta"}, "must be one of none, ampere_plus"),
        ({"engine_capability": "fast"}, "must be one of standard, safety"),
        ({"engine_capability": "dla_standalone"}, "dla_standalone needs dla_core"),
        ({"dla_core": 0}, "dla_core needs the precision fp16 or int8"),
        (DLA | {"dla_core": -1}, "dla_core is -1"),
        (DLA | {"dla_sram": 2048}, "dla_sram is 2048, but must be a power of two"),
        (DLA | {"dla_local_dram": "3MiB"}, "dla_local_dram is 3145728"),
        (DLA | {"engine_capability": "safety"}, "cannot have a dla_core"),
        ({"dla_global_dram": "4KiB"}, "dla_global_dram needs dla_core"),
        ({"dla_gpu_fallback": True}, "dla_gpu_fallback needs dla_core"),
        ({"plugins": ["absent.so"]}, 'plugins: there is no file "absent.so"'),
        ({"sparsity": True, "backends": ["cuda"]}, "sparsity needs TensorRT, but it is not among"),
        ({"sparsity": True, "min_block_size": 99}, "sparsity needs TensorRT, but no node goes"),
    ],
)
@pytest.mark.parametrize("entry", [offramp.compile, offramp.explain])
def test_what_cannot_be_honoured_is_refused(entry, options, message):
    with pytest.raises(offramp.OptionError, match=re.escape(message)):
        entry(MODEL, **TENSORRT | options)


@on_rtx
@pytest.mark.parametrize(
    "options",
    [
        {"version_compatible": True},
        {"hardware_compatibility": "ampere_plus"},
        {"engine_capability": "safety"},
        {"plugins": [__file__]},
        DLA,
    ],
    ids=lambda options: list(options)[-1],
)
@pytest.mark.parametrize("entry", [offramp.compile, offramp.explain])
def test_what_rtx_lacks_is_refused(entry, options):
    with pytest.raises(offramp.OptionError, match=f"RTX.* has no {list(options)[-1]}"):
        entry(MODEL, **TENSORRT, **options)


@pytest.mark.skipif(checks.HAS_GPU, reason="it needs a machine with no GPU")
def test_with_no_gpu_a_setting_stops_a_compile_but_not_a_load(tmp_path, capfd):
    with pytest.raises(offramp.OptionError, match="sparsity needs TensorRT, but it is unavailable"):
        offramp.compile(MODEL, sparsity=True)
    offramp.compile(MODEL, **TENSORRT, sparsity=True).save(tmp_path / "m.ofr")
    result = offramp.load(tmp_path / "m.ofr").run(INPUTS)["y"]
    assert checks.relative_error(result, checks.onnx_runtime(MODEL, INPUTS)[0]) < 1e-5
    assert "so it runs on the CPU" in capfd.readouterr().err


def test_a_wrong_setting_is_wrong_usage(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    result = command.run("explain", tmp_path / "m.onnx", "--dla-sram", "1MiB")
    assert (result.returncode, "dla_sram needs dla_core" in result.stderr) == (2, True)


@on_rtx
def read_back():
    from offramp._tensorrt import builder, library

    nvidia = library.trt.Builder(library.LOGGER)
    wanted = {"BuilderFlag.TF32": 1, "engine_capability": 2, "DLA_core": 0}
    settings = [{"name": name, "value": value} for name, value in wanted.items()]
    return builder._configure(nvidia.create_builder_config(), settings)


def test_the_python_driver_reads_back_what_only_other_tensorrts_are_given():
    # A builder in this process would switch TF32 on for every later test.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        # RTX has no DLA, which only reading back reveals.
        assert apart.submit(read_back).result() == [1, 2, -1]


@needs_gpu
@on_rtx
def test_tf32_stays_strict_on_rtx():
    expected = checks.onnx_runtime(MODEL, INPUTS)[0]
    for precision in ("tf32", "fp32"):
        program = offramp.compile(MODEL, **TENSORRT, precision=precision)
        checks.assert_one_engine(program)
        assert checks.relative_error(program.run(INPUTS)["y"], expected) < 1e-5


@needs_gpu
@on_rtx
@pytest.mark.parametrize("driver", drivers())
def test_compiled_kernels_are_kept_in_the_cache(driver, tmp_path):
    program = offramp.compile(MODEL, **TENSORRT, cache_dir=tmp_path, tensorrt_driver=driver)
    checks.assert_one_engine(program)
    assert "kernels" in command.succeeds("cache", "--cache-dir", tmp_path).stdout
