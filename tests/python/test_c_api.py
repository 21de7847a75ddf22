"""The C API, called as a binding for another language would call it."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import offramp
from offramp import _core
from support import c_api, checks, command, models, stateful
from support.c_api import NULL, CError, Views, call, ffi, get, lib, make, text
from support.language_models import language_model
from support.ray_models import EMBEDDER, SHIFTED, assert_right, tokens

ROOT = Path(__file__).parents[2]
NONZERO = models.model("(float[N] x) => (int64[1,M] y) { y = NonZero(x) }")
FUNCTIONS = re.findall(r"^OfframpStatus offramp_(\w+)", c_api.HEADER, re.MULTILINE)


def refused(status, pattern):
    return pytest.raises(CError, match=pattern, check=lambda error: error.status == status)


def context_for(model, **options):
    return make("context_create", c_api.compiled(model, **options))


def test_compile_save_load_and_run(tmp_path):
    (tmp_path / "m.onnx").write_bytes(EMBEDDER.SerializeToString())
    program = make("compile", tmp_path / "m.onnx", c_api.options(backends="reference"))
    call("program_save", program, tmp_path / "m.ofr")
    program = make("load", tmp_path / "m.ofr", NULL)

    report = json.loads(text(make("program_report", program, lib.OFFRAMP_REPORT_JSON)))
    assert {node["backend"] for node in report["nodes"]} == {"reference"}
    assert "reference" in text(make("program_report", program, lib.OFFRAMP_REPORT_SUMMARY))
    assert "<html" in text(make("program_report", program, lib.OFFRAMP_REPORT_HTML))
    assert text(lib.offramp_version()) == offramp.__version__

    def check(seed):
        inputs = tokens(1 + seed % 3, 4, seed)
        views = Views(inputs)
        assert_right(dict(c_api.contents(make("program_run", program, *views.arguments))), inputs)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(12)))


def test_ports():
    program = c_api.compiled(EMBEDDER)
    counts = [get("program_port_count", program, role) for role in range(4)]
    assert counts == [2, 2, 0, 0]
    port = get("program_port", program, lib.OFFRAMP_OUTPUT, 0)
    assert (text(port.name), port.dtype) == ("states", lib.OFFRAMP_FLOAT32)
    assert list(port.shape[0 : port.rank]) == [-1, -1, 3]
    assert [text(size) for size in port.sizes[0 : port.rank]] == ["batch", "seq", "3"]
    with refused(lib.OFFRAMP_INVALID_ARGUMENT, "has 2 ports"):
        get("program_port", program, lib.OFFRAMP_INPUT, 2)
    with refused(lib.OFFRAMP_INVALID_ARGUMENT, "4 is no OfframpRole"):
        get("program_port_count", program, 4)


def test_inputs_that_may_be_left_out():
    program = c_api.compiled(SHIFTED)
    assert text(get("program_port", program, lib.OFFRAMP_OPTIONAL_INPUT, 0).name) == "shift"
    x, shift = models.floats(2, 3), models.floats(3, seed=1)
    requests = [{"x": x}, {"x": x, "shift": shift}, {"x": x + 1}]
    answers = c_api.run_many(make("context_create", program), [Views(x) for x in requests])
    assert [merged for merged, _ in answers] == [2, 1, 2]
    for inputs, (_, outputs) in zip(requests, answers, strict=True):
        assert_right(outputs, inputs, SHIFTED)


def test_handles_are_released_in_any_order():
    program = c_api.compiled(EMBEDDER)
    context = make("context_create", program)
    ffi.release(program)
    views = Views(tokens(2, 3))
    outputs = make("context_run", context, *views.arguments)
    ffi.release(context)
    assert_right(dict(c_api.contents(outputs)), tokens(2, 3))


def test_options_by_name(tmp_path):
    def saved(**values):
        call("program_save", c_api.compiled(NONZERO, **values), tmp_path / "m.ofr")
        return json.loads(
            command.succeeds("inspect", tmp_path / "m.ofr", "--json", program=command.NATIVE).stdout
        )["options"]

    assert saved(checked="true", shapes="x=1:2:4") == {
        "checked": True,
        "shapes": {"x": [[1], [2], [4]]},
    }
    assert saved(checked="false") == {}
    for values, pattern in [
        ({"colour": "red"}, 'no option "colour"'),
        ({"checked": "maybe"}, "neither true nor false"),
        ({"seed": "1.5"}, "not a whole number"),
        ({"precision": "fp3"}, "fp3"),
    ]:
        with refused(lib.OFFRAMP_INVALID_OPTION, pattern):
            c_api.compiled(NONZERO, **values)


def test_bad_files_give_a_status_and_no_result(tmp_path):
    with refused(lib.OFFRAMP_FAILED, "absent.ofr"):
        make("load", tmp_path / "absent.ofr", NULL)
    place = ffi.new("OfframpProgram**", ffi.cast("void*", 1))
    assert lib.offramp_compile_bytes(b"junk", 4, NULL, place, NULL) == lib.OFFRAMP_FAILED
    assert place[0] == NULL


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nulls_give_a_status(name):
    kinds = ffi.typeof(getattr(lib, f"offramp_{name}")).args[:-1]
    with refused(lib.OFFRAMP_INVALID_ARGUMENT, "is null"):
        call(name, *(ffi.cast(kind, 0) for kind in kinds))


def test_a_release_takes_a_null():
    for name in re.findall(r"^void (offramp_\w+_release)", c_api.HEADER, re.MULTILINE):
        getattr(lib, name)(NULL)


@pytest.mark.parametrize(
    ("field", "value", "pattern"),
    [
        ("name", NULL, "input 0 has no name"),
        ("dtype", 0, "0 is no OfframpDType"),
        ("device", 7, "7 is no OfframpDevice"),
        ("shape", NULL, "its shape is null"),
        ("shape", ffi.new("int64_t[]", [-3]), "-3"),
        ("data", NULL, "its data is null"),
        ("data", ffi.cast("void*", 4098), "not aligned to 4 bytes"),
        ("bytes", 11, r"has 11 bytes, but float32\[3\] needs 12"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_view_is_refused(field, value, pattern):
    context, views = context_for(NONZERO), Views({"x": models.floats(3)})
    setattr(views.array[0], field, value)
    with refused(lib.OFFRAMP_INVALID_ARGUMENT, pattern):
        make("context_run", context, *views.arguments)


def test_wrong_inputs_fail_and_the_context_goes_on():
    context = context_for(EMBEDDER)
    with refused(lib.OFFRAMP_FAILED, '"bias" is missing'):
        c_api.run(context, {"ids": tokens(2, 3)["ids"]})
    assert_right(c_api.run(context, tokens(2, 3)), tokens(2, 3))


def into_the_callers_memory(options):
    context, x = context_for(NONZERO, **options), np.array([0, 2, 0, 3], "f")
    inputs, outputs = Views({"x": x}, on_gpu=options != checks.CPU), {}

    @ffi.callback("OfframpAllocate")
    def allocate(_, index, output):
        array = outputs[index, text(output.name)] = c_api.empty_like(output)
        output.data = ffi.from_buffer(array)

    call("context_run_into", context, *inputs.arguments, allocate, NULL)
    assert outputs[0, "y"].tolist() == c_api.run(context, {"x": x})["y"].tolist() == [[1, 3]]
    neglect = ffi.callback("OfframpAllocate", lambda *_: None)
    with refused(lib.OFFRAMP_FAILED, 'no memory was found for output "y"'):
        call("context_run_into", context, *inputs.arguments, neglect, NULL)


@checks.on_each_backend
def test_outputs_whose_size_depends_on_the_data(backend):
    checks.call_on(backend, into_the_callers_memory)


def on_a_stream(options):
    program = c_api.compiled(EMBEDDER, **options)
    assert get("program_traits", program).device == lib.OFFRAMP_GPU
    context, inputs = make("context_create_on_stream", program, NULL), tokens(3, 5)
    fresh = c_api.run(context, inputs, on_gpu=True)
    assert_right(fresh, inputs)

    views = Views(inputs, on_gpu=True)
    outputs = Views({name: np.zeros_like(x) for name, x in fresh.items()}, on_gpu=True)
    call("context_bind", context, *views.arguments, *outputs.arguments)
    for _ in range(3):
        call("context_run_bound", context)
    call("context_wait", context)
    assert_right(dict(c_api.copied(*outputs.arguments, context)), inputs)

    ids, bad = views.array[0], ffi.new("int64_t*", 50)
    call("context_copy", context, ids.data, lib.OFFRAMP_GPU, bad, lib.OFFRAMP_HOST, 8)
    call("context_run_bound", context)
    with refused(lib.OFFRAMP_FAILED, "out of range"):
        call("context_wait", context)


@checks.on_gpu_backends
def test_gpu_memory_streams_and_bound_buffers(backend):
    checks.call_on(backend, on_a_stream)


def test_state(tmp_path):
    program = make("load", stateful.save_totals(tmp_path / "m.ofr"), NULL)
    assert get("program_traits", program).keeps_state
    assert text(get("program_port", program, lib.OFFRAMP_STATE, 0).name) == "total"
    context = make("context_create", program)

    def add(*ids):
        return next(iter(c_api.run(context, {"ids": np.array(ids)}).values())).tolist()

    assert [add(1, 2), add(3, 4)] == [[1, 2], [4, 6]]
    ((_, total),) = c_api.contents(make("context_get_state", context, "total", lib.OFFRAMP_HOST))
    views = Views({"total": total * 10})
    call("context_set_state", context, views.array)
    assert add(1, 1) == [41, 61]
    call("context_reset_rows", context, [1], 1, [ffi.from_buffer(b"total\0")], 1)
    assert add(1, 1) == [42, 1]
    call("context_reset", context)
    assert add(1, 1) == [1, 1]
    with refused(lib.OFFRAMP_FAILED, 'no state "sum"'):
        make("context_get_state", context, "sum", lib.OFFRAMP_HOST)


def test_a_context_takes_one_call_at_a_time():
    context, views, statuses = context_for(NONZERO), Views({"x": models.floats(3)}), []
    reply = ffi.callback(
        "OfframpReply", lambda *_: statuses.append(lib.offramp_context_reset(context, NULL))
    )
    call("context_run_many", context, [views.arguments], 1, reply, NULL)
    assert statuses == [lib.OFFRAMP_INVALID_ARGUMENT]


@pytest.fixture(scope="module")
def model():
    return language_model("llama")


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("generator") / "model.ofr"
    offramp.Generator(model, max_tokens=64, max_batch=2).save(path)
    return path


def continued(model, prompt, count, **settings):
    """The new ids, and their log probabilities."""
    ids = torch.tensor([prompt])
    result = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        return_dict_in_generate=True,
        output_scores=True,
        **settings,
    )
    scores = model.compute_transition_scores(result.sequences, result.scores, normalize_logits=True)
    return result.sequences[0, len(prompt) :].tolist(), scores[0].numpy()


def test_generate(model, saved):
    generator, settings = make("generator_load", saved, NULL, 0), make("settings_create")
    assert get("generator_max_tokens", generator) == 64
    assert json.loads(text(make("generator_report", generator, lib.OFFRAMP_REPORT_JSON)))["nodes"]
    prompts = {"a": np.array([5, 6, 7]), "b": np.array([9], np.int32)}
    stop = continued(model, [9], 3, repetition_penalty=1.5)[0][-1]
    call("settings_set_int", settings, "max_new_tokens", 6)
    call("settings_set_double", settings, "repetition_penalty", 1.5)
    call("settings_set_ids", settings, "eos_token_id", [stop], 1)

    views, places = Views(prompts), ffi.new("OfframpTensors*[2]")
    call("generator_generate", generator, *views.arguments, settings, places, places + 1)
    ids, scores = (c_api.contents(ffi.gc(x, lib.offramp_tensors_release)) for x in places)
    for index, prompt in enumerate(prompts.values()):
        wanted = continued(model, prompt.tolist(), 6, repetition_penalty=1.5, eos_token_id=stop)
        assert ids[index][1].tolist() == wanted[0]
        np.testing.assert_allclose(scores[index][1], wanted[1], atol=1e-4)

    stream, token = make("generator_stream", generator, views.array, settings), ffi.new("int64_t*")
    call("token_stream_close", stream)
    call("token_stream_next", stream, token, NULL)
    assert token[0] == -1

    with refused(lib.OFFRAMP_INVALID_OPTION, 'no setting "top_p" of this type'):
        call("settings_set_int", settings, "top_p", 1)
    views = Views({"a": np.ones((1, 2), np.int64)})
    with refused(lib.OFFRAMP_INVALID_ARGUMENT, "must be a vector"):
        make("generator_stream", generator, views.array, NULL)


def test_the_example_streams_tokens(model, saved, tmp_path):
    library, program = Path(_core.__file__).parent, tmp_path / "generate"
    flags = f"-I{ROOT}/include -L{library} -Wl,-rpath,{library} -lofframp -o {program}"
    source = ROOT / "examples/c/generate.c"
    subprocess.run([os.environ.get("CC", "cc"), source, *flags.split()], check=True)
    printed = subprocess.check_output([program, saved, "5", "6", "7"], text=True)
    assert list(map(int, printed.split())) == continued(model, [5, 6, 7], 16)[0]
