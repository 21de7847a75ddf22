"""The back end in the real Triton Inference Server, as its own client sees it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException

import offramp
from support import checks, command, installed, models, stateful, triton_server
from support.ray_models import EMBEDDER, SHIFTED, assert_right, tokens

pytestmark = triton_server.needed

ROOT = Path(__file__).parents[2]
ACROSS_ROWS = models.model("(float[N,2] x) => (y) { y = Softmax<axis = 0>(x) }")

# A batch then waits until it is full, however slow the clients are.
PATIENT = {"max_queue_delay_microseconds: 0": "max_queue_delay_microseconds: 60000000"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("triton") / "models"
    repository.mkdir()
    server = triton_server.Server(repository)
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.stop()


@pytest.fixture
def serve(server, tmp_path):
    """Exports a model, edits its configuration, loads it and gives its name."""

    def serve(model, *flags, edits=None):
        name, path = tmp_path.name, tmp_path / "m.ofr"
        if not isinstance(model, Path):
            offramp.compile(model).save(path)
        arguments = "export-triton", path, server.repository, "--name", name, *flags
        command.succeeds(*arguments, program=command.NATIVE)
        config = server.repository / name / "config.pbtxt"
        for old, new in (edits or {}).items():
            assert old in config.read_text()
            config.write_text(config.read_text().replace(old, new))
        server.grpc.load_model(name)
        return name

    return serve


def at_once(server, name, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return [pool.submit(server.infer, name, inputs) for inputs in requests]


@pytest.mark.parametrize("protocol", [grpc, http], ids=["grpc", "http"])
def test_a_model_is_served(server, serve, protocol):
    name = serve(EMBEDDER)
    # The largest comes over HTTP in several pieces.
    for inputs in tokens(1, 1), tokens(3, 5), tokens(64, 2000):
        outputs = server.infer(name, inputs, protocol)
        assert set(outputs) == {"states", "pooled"}
        assert_right(outputs, inputs)
    assert list(server.infer(name, tokens(2, 2), protocol, outputs=["pooled"])) == ["pooled"]


def test_requests_are_merged_by_shape(server, serve):
    name = serve(EMBEDDER, "--max-batch-size", "12", edits=PATIENT)
    requests = [tokens(1 + seed % 2, 3 + seed // 4, seed) for seed in range(8)]
    for inputs, answer in zip(requests, at_once(server, name, requests), strict=True):
        assert_right(answer.result(), inputs)
    assert server.rows_and_runs(name) == (12, 2)


def test_a_bad_request_fails_alone(server, serve):
    name = serve(EMBEDDER, "--max-batch-size", "8", edits=PATIENT)
    requests = [tokens(1, 4, seed) for seed in range(8)]
    requests[0]["ids"][0, 0] = 50
    bad, *good = at_once(server, name, requests)
    assert "out of range" in str(bad.exception())
    for inputs, answer in zip(requests[1:], good, strict=True):
        assert_right(answer.result(), inputs)
    assert server.rows_and_runs(name) == (7, 3)


def test_instances_run_side_by_side_and_the_example_runs(server, serve):
    name = serve(EMBEDDER, "--instances", "3")
    requests = [tokens(1 + seed % 3, 1 + seed % 5, seed) for seed in range(32)]
    for inputs, answer in zip(requests, at_once(server, name, requests), strict=True):
        assert_right(answer.result(), inputs)

    example = ROOT / "examples/triton_client.py", name, "--url", server.url
    printed = command.succeeds(*example, program=[sys.executable]).stdout.splitlines()
    pooled = np.array([printed[1].split()[1:]], "f")
    assert_right({"pooled": pooled}, {"ids": np.ones((1, 1), int), "bias": np.ones((1, 3), "f")})
    server.grpc.unload_model(name)


def test_dependent_rows_never_meet_whatever_the_configuration(server, serve):
    batching = "max_batch_size: 4\ndynamic_batching { max_queue_delay_microseconds: 60000000 }"
    name = serve(ACROSS_ROWS, edits={"max_batch_size: 0": batching, "[-1, 2]": "[2]"})
    requests = [{"x": models.floats(2, 2, seed=seed)} for seed in range(2)]
    for inputs, answer in zip(requests, at_once(server, name, requests), strict=True):
        assert_right(answer.result(), inputs, ACROSS_ROWS)
    assert "run one at a time, since the rows" in server.log.read_text()


def test_scalars_and_outputs_whose_size_depends_on_the_data(server, serve):
    text = "(float[N] x, float s) => (y, t) { above = Greater(x, s) y = NonZero(above) t = Neg(s) }"
    name, x = serve(models.model(text)), np.array([1, 5, 7], "f")
    for bound, found in (4, [[1, 2]]), (9, [[]]):
        outputs = server.infer(name, {"x": x, "s": np.array([bound], "f")})
        assert (outputs["y"].tolist(), outputs["t"].tolist()) == (found, [-bound])


def test_a_tensor_that_has_only_rows(server, serve):
    name = serve(models.model("(float[N] x) => (y) { y = Neg(x) }"))
    assert server.infer(name, {"x": np.array([[1], [2]], "f")})["y"].tolist() == [[-1], [-2]]


def test_an_input_with_a_default_may_be_left_out(server, serve):
    name, x = serve(SHIFTED), models.floats(2, 3)
    for inputs in {"x": x}, {"x": x, "shift": models.floats(3, seed=1)}:
        assert_right(server.infer(name, inputs), inputs, SHIFTED)


def step(server, name, sequence, *ids, start=False, end=False):
    flags = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    (total,) = server.infer(name, {"ids": np.array(ids)}, **flags).values()
    return total.tolist()


def test_each_sequence_has_its_own_state(server, serve, tmp_path):
    name = serve(stateful.save_totals(tmp_path / "m.ofr"), "--instances", "2")
    assert step(server, name, 1, 1, 2, start=True) == [1, 2]
    assert step(server, name, "b", 5, 5, start=True) == [5, 5]
    with pytest.raises(InferenceServerException, match="out of range"):
        step(server, name, 1, 3, 10)
    assert step(server, name, 1, 3, 4, end=True) == [4, 6]
    assert step(server, name, 3, 7, 7, start=True, end=True) == [7, 7]
    assert step(server, name, "b", 1, 0, end=True) == [6, 5]


def test_a_sequence_that_times_out_leaves_nothing_to_the_next(server, serve, tmp_path):
    edits = {
        "microseconds: 60000000": "microseconds: 200000",
        "count: 1": "count: 1, kind: KIND_MODEL",
    }
    name = serve(stateful.save_totals(tmp_path / "m.ofr"), "--instances", "1", edits=edits)
    assert step(server, name, 1, 4, 4, start=True) == [4, 4]
    assert step(server, name, 2, 1, 2, start=True, end=True) == [1, 2]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"direct {}": "oldest { max_candidate_sequences: 2 }"}, "its clients would share"),
        ({'"ids"': '"tokens"'}, "has input 'tokens', but the program does not"),
        ({"TYPE_INT64": "TYPE_INT32"}, "TYPE_INT32, which is not the program's"),
        (
            {"backend:": 'parameters { key: "threads" value { string_value: "x" } } backend:'},
            "not a whole number",
        ),
    ],
)
def test_a_wrong_configuration_does_not_load(serve, tmp_path, edits, message):
    with pytest.raises(InferenceServerException, match=message):
        serve(stateful.save_totals(tmp_path / "m.ofr"), edits=edits)


@checks.needs_gpu
def test_tensors_stay_on_the_gpu_between_the_steps_of_an_ensemble(server, serve):
    model = models.model("(float[N,2] x) => (y) { y = Add(x, x) }")
    name = serve(model)
    folder = server.repository / "twice"
    (folder / "1").mkdir(parents=True)
    steps = "".join(
        f"""step {{ model_name: "{name}" model_version: -1
            input_map {{ key: "x" value: "{x}" }} output_map {{ key: "y" value: "{y}" }} }}"""
        for x, y in ("xt", "ty")
    )
    (folder / "config.pbtxt").write_text(
        f"""platform: "ensemble" max_batch_size: 8 ensemble_scheduling {{ {steps} }}
        input {{ name: "x" data_type: TYPE_FP32 dims: 2 }}
        output {{ name: "y" data_type: TYPE_FP32 dims: 2 }}"""
    )
    server.grpc.load_model("twice")
    x = models.floats(3, 2)
    np.testing.assert_array_equal(server.infer("twice", {"x": x})["y"], x * 4)


def test_the_printed_command_builds_the_back_end(server, tmp_path):
    package = installed.install(tmp_path / "it's here") / "offramp"
    (package / "libtriton_offramp.so").unlink()
    offramp.compile(EMBEDDER).save(tmp_path / "built.ofr")
    arguments = "export-triton", tmp_path / "built.ofr", server.repository
    advice = command.succeeds(*arguments, program=[package / "offramp"]).stderr
    subprocess.run(advice.partition("\n\n")[2], shell=True, check=True)
    server.grpc.load_model("built")
    assert_right(server.infer("built", tokens(2, 3)), tokens(2, 3))
