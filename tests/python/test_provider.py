"""The execution provider, in the real ONNX Runtime."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import offramp
from offramp.onnxruntime import session
from support import checks, emulator, models, sessions
from support.models import floats
from support.sessions import OURS

pytestmark = sessions.needs_provider
ROOT = Path(__file__).parents[2]
NETWORK = models.model(
    "(float[N,8] x) => (float[N,4] y) { a = MatMul(x, w) b = Add(a, c) y = Relu(b) }",
    w=floats(8, 4),
    c=floats(4),
)
FEEDS = [{"x": floats(rows, 8)} for rows in (3, 1, 0, 5)]


def foreign(result, operand):
    """Nodes that only ONNX Runtime can run, since they go by way of strings."""
    return f"{result}_text = Cast<to=8>({operand}) {result} = Cast<to=1>({result}_text)"


SPLIT = models.model(
    f"""(float[N,8] x) => (float[N,4] y, float[N,4] z) {{
        a = MatMul(x, w) z = Floor(a) {foreign("b", "z")} side = Tanh(a) y = Add(b, side) }}""",
    w=floats(8, 4),
)


def first_device(kind):
    devices = onnxruntime.get_ep_devices()
    return next(one for one in devices if (one.ep_name, one.device.type.name) == (OURS, kind))


def on_the_cpu(**texts):
    """Session options as one makes them in any language, where each option is text."""
    session(NETWORK, **checks.CPU)
    settings = sessions.settings()
    settings.add_provider_for_devices([first_device("CPU")], texts)
    return settings


def with_texts(model, **texts):
    source = model.SerializeToString()
    return onnxruntime.InferenceSession(source, on_the_cpu(**texts), enable_fallback=False)


def test_it_comes_first_and_runs_the_whole_model(tmp_path):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    for model in (NETWORK, NETWORK.SerializeToString(), tmp_path / "model.onnx"):
        made = session(model)
        assert type(made) is onnxruntime.InferenceSession
        assert made.get_providers() == [OURS, "CPUExecutionProvider"]
    assert sessions.check(NETWORK, FEEDS) == [OURS]


def _share_nodes(options):
    assert sorted(sessions.check(SPLIT, FEEDS, **options)) == ["Cast", "Cast", OURS, OURS]


@checks.on_each_backend
def test_other_nodes_stay_with_onnx_runtime_and_form_no_cycle(backend):
    checks.call_on(backend, _share_nodes)


def test_an_operator_that_offramp_lacks_stays_with_onnx_runtime():
    text = """(int32[N] x) => (y) {
        a = Neg(x) b = com.microsoft.MurmurHash3<positive=0>(a) y = Abs(b) }"""
    nodes = sessions.check(models.model(text), [{"x": np.arange(3, dtype=np.int32)}])
    assert nodes == [OURS, "MurmurHash3", OURS]


def test_only_tensors_pass_between_the_two():
    text = "(float[N,8] x) => (seq(float[N,8]) s) { a = Abs(x) s = SequenceConstruct(a, x) }"
    ((tensors,),), nodes = sessions.profiled(models.model(text), FEEDS[:1])
    checks.assert_same(tensors, [abs(FEEDS[0]["x"]), FEEDS[0]["x"]])
    assert nodes == [OURS, "SequenceConstruct"]


def test_a_value_of_unknown_rank_stays_with_onnx_runtime():
    text = """(float[6] x, int64[R] shape) => (y, z) {
        a = Exp(x) b = Reshape(a, shape) y = Neg(b) z = Sin(a) }"""
    feeds = [{"x": floats(6), "shape": np.array(shape)} for shape in ([2, 3], [6], [1, 2, 3])]
    assert sessions.check(models.model(text), feeds) == [OURS, "Reshape", "Neg"]


def test_a_rank_that_only_offramp_infers_passes_between_its_parts():
    text = f"""(float[N,4] x) => (y) {{
        shape = Shape(x) rank = Size(shape) twice = Mul(rank, two) axes = Range(rank, twice, two)
        a = Unsqueeze(x, axes) total = ReduceSum<keepdims=0>(x) whole = Floor(total)
        {foreign("b", "whole")} y = Mul(a, b) }}"""
    model = models.model(text, two=np.int64(2))
    nodes = sessions.check(model, [{"x": floats(3, 4)}, {"x": floats(2, 4)}])
    assert sorted(nodes) == ["Cast", "Cast", OURS, OURS]


def test_a_part_that_fails_to_compile_is_left_to_onnx_runtime(tmp_path, capfd):
    np.savez(tmp_path / "samples.npz", other=floats(2, 8))
    settings = sessions.settings()
    settings.log_severity_level = 2
    made = session(NETWORK, settings, precision="int8", samples=tmp_path / "samples.npz")
    checks.assert_same(made.run(None, FEEDS[0]), checks.onnx_runtime(NETWORK, FEEDS[0]))
    assert "Offramp leaves" in capfd.readouterr().err


BRANCHES = """(float[N,4] x, bool which) => (float[N,4] y) {{
    a = Floor(x)
    y = If(which) <
        then_branch = first () => (float[N,4] t) {{ {} t = MatMul(m, w) }},
        else_branch = second () => (float[N,4] e) {{ e = Mul(a, x) }}> }}"""


@pytest.mark.parametrize(
    ("inner", "expected"),
    [("m = Neg(a)", [OURS]), (foreign("m", "a"), ["Cast", "Cast", "If", OURS, OURS, OURS])],
    ids=["whole", "within"],
)
def test_control_flow_is_taken_whole_or_else_from_within(inner, expected):
    model = models.model(BRANCHES.format(inner), w=floats(4, 4))
    feeds = [{"x": floats(3, 4), "which": np.array(which)} for which in (True, False)]
    assert sorted(sessions.check(model, feeds)) == expected


def test_the_models_own_functions_are_inlined():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20, "own" : 1]>
        m (float[N,8] x) => (float[N,8] y) { a = own.Twice(x) y = Relu(a) }
        <domain: "own", opset_import: ["" : 20]> Twice (v) => (r) { r = Add(v, v) }""")
    assert sessions.check(model, FEEDS, require_full=True) == [OURS]


def test_an_initializer_that_is_an_input_can_be_overridden():
    text = "(float[N,8] x, float[8] c) => (y) { y = Add(x, c) }"
    feeds = [FEEDS[0], FEEDS[0] | {"c": floats(8, seed=1)}]
    assert sessions.check(models.model(text, c=floats(8)), feeds) == [OURS]


def _shapes_of_every_kind(options):
    found = models.model("(float[N,8] x) => (y, z) { a = Relu(x) y = NonZero(a) z = Shape(a) }")
    assert sessions.check(found, FEEDS, **options) == [OURS]
    stretched = models.model("(float[A] x, float[B] z) => (y) { y = Add(x, z) }")
    feeds = [{"x": floats(a), "z": floats(b)} for a, b in [(3, 3), (1, 4), (2, 1)]]
    assert sessions.check(stretched, feeds, **options) == [OURS]
    squeezed = models.model("(float[N,8] x) => (y) { a = Relu(x) y = Squeeze(a) }")
    assert sessions.check(squeezed, FEEDS, **options) == [OURS]


@checks.on_each_backend
def test_outputs_whose_shapes_only_a_call_tells(backend):
    checks.call_on(backend, _shapes_of_every_kind)


def _fault(options):
    made = session(
        models.model("(int64[N] x) => (y) { y = Gather(table, x) }", table=floats(5, 2)),
        sessions.settings(),
        **options,
    )
    with pytest.raises(Fail, match="index"):
        made.run(None, {"x": np.array([1, 7])})
    checks.assert_same(made.run(None, {"x": np.array([4])}), [floats(5, 2)[4:]])


@checks.on_each_backend
def test_a_fault_fails_its_own_run_and_no_other(backend):
    checks.call_on(backend, _fault)


def _run_at_once(options):
    made = session(SPLIT, **options)
    feeds = [{"x": floats(1 + seed % 5, 8, seed=seed)} for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: made.run(None, feed), feeds))
    for feed, actual in zip(feeds, results, strict=True):
        checks.assert_same(actual, checks.onnx_runtime(SPLIT, feed))


@checks.on_each_backend
def test_concurrent_runs(backend):
    checks.call_on(backend, _run_at_once)


def value_on(device, array):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array, device)


def _bind(options):
    made = session(NETWORK, **options)
    device = "cpu" if options == checks.CPU else "cuda"
    x, y = value_on(device, floats(3, 8)), value_on(device, np.zeros((3, 4), np.float32))
    binding = made.io_binding()
    binding.bind_input("x", device, 0, np.float32, [3, 8], x.data_ptr())
    binding.bind_output("y", device, 0, np.float32, [3, 4], y.data_ptr())
    for seed in range(4):
        x.update_inplace(floats(3, 8, seed=seed))
        made.run_with_iobinding(binding)
        checks.assert_same([y.numpy()], checks.onnx_runtime(NETWORK, {"x": x.numpy()}))
    binding.bind_output("y", device)
    made.run_with_iobinding(binding)
    (fresh,) = binding.get_outputs()
    assert fresh.device_name() == device
    checks.assert_same(binding.copy_outputs_to_cpu(), [y.numpy()])


@checks.on_each_backend
def test_io_binding(backend):
    checks.call_on(backend, _bind)


def _bind_in_place(options):
    model = models.model("(float[64,64] x) => (float[64,64] y) { y = Transpose(x) }")
    made = session(model, **options)
    both = value_on("cpu" if options == checks.CPU else "cuda", floats(64, 64))
    binding = made.io_binding()
    binding.bind_ortvalue_input("x", both)
    binding.bind_ortvalue_output("y", both)
    made.run_with_iobinding(binding)
    checks.assert_same([both.numpy()], [floats(64, 64).T])


@checks.on_each_backend
def test_an_output_may_be_bound_to_an_inputs_memory(backend):
    checks.call_on(backend, _bind_in_place)


def _on_the_gpu_by_default():
    both = session(NETWORK), session(NETWORK, **checks.CPU)
    assert [made.get_input_memory_infos()[0].name for made in both] == ["Cuda", "Cpu"]
    stream = first_device("GPU").create_sync_stream()
    x = value_on("cuda", np.zeros((3, 8), np.float32))
    onnxruntime.copy_tensors([value_on("cpu", FEEDS[0]["x"])], [x], stream)
    checks.assert_same([x.numpy()], [FEEDS[0]["x"]])
    assert sessions.check(NETWORK, FEEDS, user_compute_stream=stream.get_handle()) == [OURS]


def test_the_gpu_is_the_default_and_takes_a_stream():
    emulator.on_a_gpu(_on_the_gpu_by_default)


def _second_gpu_and_memory():
    before = emulator.memory_in_use(1)
    made = session(NETWORK, device=1, **checks.CUDA)
    for rows in range(1, 2000, 97):
        feed = {"x": floats(rows, 8)}
        checks.assert_same(made.run(None, feed), checks.onnx_runtime(NETWORK, feed))
    assert before < emulator.memory_in_use(1) < before + (64 << 20)
    with emulator.spare_memory(0), pytest.raises(Fail, match="memory"):
        session(NETWORK, sessions.settings(), require_full=True, **checks.CUDA).run(None, feed)
    del made
    assert emulator.memory_in_use(1) == before


def test_a_second_gpu_and_its_memory():
    emulator.emulated(_second_gpu_and_memory)


def test_tensorrt_builds_while_onnx_runtime_holds_pythons_lock(tmp_path):
    options = checks.TENSORRT | {"require_full": True, "tensorrt_driver": "python"}
    settings = sessions.settings(context_enable=1, context_file_path=tmp_path / "compiled.onnx")
    session(NETWORK, settings, **options)
    (program,) = tmp_path.glob("*.ofr")
    assert b"region/tensorrt" in program.read_bytes()


@pytest.mark.parametrize(
    "shapes", ["x=1x8:2x8:4x8", json.dumps({"x": [[1, 8], [2, 8], [4, 8]]})], ids=["flag", "json"]
)
def test_options_are_written_as_flags_or_as_json(shapes):
    made = with_texts(SPLIT, shapes=shapes, backends="onednn,reference", no_cache="True")
    checks.assert_same(made.run(None, FEEDS[0]), checks.onnx_runtime(SPLIT, FEEDS[0]))
    with pytest.raises(Fail, match=r"1\.\.4"):
        made.run(None, {"x": floats(5, 8)})


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"precison": "fp16"}, "precison"),
        ({"precision": "fp17"}, "fp17"),
        ({"no_cache": "maybe"}, "no_cache"),
        ({"shapes": "{"}, "shapes"),
        ({"shapes": "z=1x8"}, 'a shape is given for "z"'),
        ({"shapes": "x=1x9"}, "the model fixes axis 1"),
        ({"user_compute_stream": "0x"}, "user_compute_stream"),
        ({"require_full": "1"}, "Offramp cannot take"),
    ],
)
def test_a_wrong_option_fails_the_session(texts, message):
    with pytest.raises((Fail, InvalidArgument, RuntimeError), match=message):
        with_texts(SPLIT, **texts)


def test_python_checks_options_first():
    with pytest.raises(offramp.OptionError, match="precison"):
        session(NETWORK, precison="fp16")
    settings = sessions.settings()
    session(NETWORK, settings)
    with pytest.raises(offramp.OptionError, match="has a provider already"):
        session(NETWORK, settings)


def test_the_cache_knows_a_part_by_its_weights(tmp_path, capfd, debug_log):
    other = onnx.ModelProto.FromString(NETWORK.SerializeToString())
    other.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(8, 4, seed=1), "w"))
    for model, is_kept in [(NETWORK, False), (NETWORK, True), (other, False)]:
        sessions.check(model, FEEDS[:1], cache_dir=tmp_path)
        assert ("the program is in the cache" in capfd.readouterr().err) == is_kept


def _context_model(options, folder, embeds):
    compiled = folder / "made" / "compiled.onnx"
    compiled.parent.mkdir()
    settings = sessions.settings(
        context_enable=1, context_file_path=compiled, context_embed_mode=embeds
    )
    session(SPLIT, settings, **options)
    moved = compiled.parent.rename(folder / "moved") / compiled.name
    saved = onnx.load(moved)
    assert sorted(node.op_type for node in saved.graph.node) == ["Cast"] * 2 + ["EPContext"] * 2
    assert not saved.graph.initializer
    assert len([*moved.parent.glob("*.ofr")]) == (0 if embeds else 2)
    results, nodes = sessions.profiled(moved, FEEDS, no_rebuild=True, **options)
    assert nodes.count(OURS) == 2
    for feed, actual in zip(FEEDS, results, strict=True):
        checks.assert_same(actual, checks.onnx_runtime(SPLIT, feed))


@checks.on_each_backend
@pytest.mark.parametrize("embeds", [0, 1])
def test_a_context_model_holds_the_compiled_parts(backend, tmp_path, embeds):
    checks.call_on(backend, _context_model, tmp_path, embeds)


def test_the_model_compiler_embeds_a_model_that_has_no_path():
    compiler = onnxruntime.ModelCompiler(on_the_cpu(), NETWORK.SerializeToString())
    (actual,), nodes = sessions.profiled(compiler.compile_to_bytes(), FEEDS[:1])
    checks.assert_same(actual, checks.onnx_runtime(NETWORK, FEEDS[0]))
    assert nodes == [OURS]


def test_a_context_model_that_is_wrong_says_why(tmp_path):
    compiled = tmp_path / "model" / "compiled.onnx"
    compiled.parent.mkdir()
    session(NETWORK, sessions.settings(context_enable=1, context_file_path=compiled))
    (program,) = compiled.parent.glob("*.ofr")
    model = onnx.load(compiled)
    with pytest.raises(Fail, match="a model in memory cannot find"):
        session(model, sessions.settings())
    session(model, sessions.settings(context_file_path=compiled))

    (tmp_path / "outside.ofr").write_bytes(program.read_bytes())
    program.write_bytes(program.read_bytes()[:-9])
    with pytest.raises(Fail, match="cannot load"):
        session(compiled, sessions.settings())
    (named,) = [x for x in model.graph.node[0].attribute if x.name == "ep_cache_context"]
    named.s = b"../outside.ofr"
    onnx.save(model, compiled)
    with pytest.raises(Fail, match="outside the model's folder"):
        session(compiled, sessions.settings())


def test_weights_beside_the_model(tmp_path, full):
    """With --full they come to over 2 GB, which no ONNX file can hold."""
    rows = (2**31 if full else 2**22) // 4096 + 8
    with (tmp_path / "weights").open("wb") as file:
        file.seek((rows - 1) * 4096)
        file.write(floats(1024).tobytes())
    model = models.model("(int64[N] x) => (y) { y = Gather(table, x) }")
    table = model.graph.initializer.add(name="table", dims=[rows, 1024], data_type=1)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")
    onnx.save(model, tmp_path / "model.onnx")
    (result,), nodes = sessions.profiled(tmp_path / "model.onnx", [{"x": np.array([-1])}])
    checks.assert_same(result, [floats(1024)[None]])
    assert nodes == [OURS]


def test_the_example_needs_nothing_but_the_librarys_path(tmp_path):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    example = [sys.executable, ROOT / "examples/onnxruntime_provider.py", tmp_path / "model.onnx"]
    printed = subprocess.check_output(example, text=True)
    assert OURS in printed
    assert float(printed.split()[-1]) < 1e-4


def test_the_library_works_without_the_python_package(tmp_path):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    script = f"""
import sys, numpy, onnxruntime as ort
ort.register_execution_provider_library("any", sys.argv[1])
settings = ort.SessionOptions()
devices = [d for d in ort.get_ep_devices() if d.ep_name == "{OURS}"]
settings.add_provider_for_devices(devices[:1], {{}})
settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
made = ort.InferenceSession(sys.argv[2], settings)
print(made.run(None, {{"x": numpy.zeros((1, 8), "f")}})[0].sum())
del made
ort.unregister_execution_provider_library("any")
"""
    library = offramp.onnxruntime.library_path()
    printed = subprocess.check_output(
        [sys.executable, "-c", script, library, tmp_path / "model.onnx"]
    )
    assert float(printed) == pytest.approx(np.maximum(floats(4), 0).sum())
