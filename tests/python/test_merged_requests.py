"""offramp_context_run_many, on which the back end for Triton rests."""

import numpy as np
import pytest

from support import c_api, checks, models
from support.c_api import NULL, Views, get, lib, make, text
from support.ray_models import EMBEDDER, assert_right, tokens

DOUBLE = "(float[{0},2] x) => (y) {{ y = Add(x, x) }}"


def answers(model, requests, on_gpu=(), **options):
    context = make("context_create", c_api.compiled(model, **options))
    views = [Views(x, on_gpu=index in on_gpu) for index, x in enumerate(requests)]
    return c_api.run_many(context, views)


def merged(model, requests, on_gpu=(), **options):
    """How many shared the run of each, whose outputs must be those that it would get alone."""
    results = answers(model, requests, on_gpu, **options)
    for inputs, (_, outputs) in zip(requests, results, strict=True):
        assert_right(outputs, inputs, model)
    return [count for count, _ in results]


def rows(*counts):
    return [{"x": models.floats(count, 2, seed=seed)} for seed, count in enumerate(counts)]


def merge_by_shape(options):
    requests = [tokens(1, 4, 0), tokens(2, 5, 1), tokens(3, 4, 2), tokens(1, 5, 3), tokens(1, 4, 4)]
    requests[2] = dict(reversed(requests[2].items()))
    assert merged(EMBEDDER, requests, **options) == [3, 2, 3, 2, 3]
    if options != checks.CPU:
        assert merged(EMBEDDER, requests, on_gpu=(0, 1, 3), **options) == [3, 2, 3, 2, 3]


@checks.on_each_backend
def test_requests_of_one_shape_share_a_run(backend):
    checks.call_on(backend, merge_by_shape)


def fail_alone(options):
    requests = [tokens(1, 4, seed) for seed in range(9)]
    requests[1]["ids"][0, 2] = 50
    requests[4]["bias"] = models.floats(1, 7)
    del requests[8]["bias"]
    causes = {1: "out of range", 4: r"[1, 7]", 8: '"bias" is missing'}
    results = answers(EMBEDDER, requests, range(0 if options == checks.CPU else 3), **options)
    for index, (_, result) in enumerate(results):
        if index in causes:
            assert causes[index] in str(result)
        else:
            assert_right(result, requests[index])
    assert results[7][0] == 4


@checks.on_each_backend
def test_a_bad_request_fails_alone(backend):
    checks.call_on(backend, fail_alone)


def test_a_wrong_view_fails_alone():
    views = [Views(x) for x in rows(1, 1, 1)]
    views[0].array[0].data = NULL
    context = make("context_create", c_api.compiled(models.model(DOUBLE.format("N"))))
    (_, error), *others = c_api.run_many(context, views)
    assert error.status == lib.OFFRAMP_INVALID_ARGUMENT
    for (count, outputs), inputs in zip(others, rows(1, 1, 1)[1:], strict=True):
        assert (count, outputs["y"].tolist()) == (2, (inputs["x"] * 2).tolist())


def test_runs_keep_to_the_range_that_was_compiled():
    model = models.model(DOUBLE.format("N"))
    assert merged(model, rows(3, 3, 1, 2, 1), shapes="x=3x2:3x2:4x2") == [2, 2, 2, 1, 2]
    ((_, error),) = answers(model, rows(5), shapes="x=3x2:3x2:4x2")
    assert "compiled for 3..4" in str(error)


def test_rows_are_padded_to_a_profile_or_to_a_fixed_batch():
    model, options = models.model(DOUBLE.format("N")), c_api.options(shapes="x=1x2")
    c_api.call("options_set", options, "shapes", "x=8x2")
    contents = model.SerializeToString()
    fixed = c_api.compiled(models.model(DOUBLE.format(8)))
    for program in make("compile_bytes", contents, len(contents), options), fixed:
        requests = rows(1, 2)
        results = c_api.run_many(make("context_create", program), [Views(x) for x in requests])
        for (count, outputs), inputs in zip(results, requests, strict=True):
            assert count == 2
            assert_right(outputs, inputs, model)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Softmax<axis = 0>(x)", "not proved independent"),
        ("y = ReduceSum<keepdims = 0>(x)", "first axis is not the batch"),
        ("y = Concat<axis = 0>(x, x)", "first axis is not the batch"),
        ("y = Squeeze(x)", "Squeeze without axes"),
    ],
)
def test_rows_that_may_meet_are_not_merged(nodes, reason):
    model = models.model(f"(float[N,2] x) => (y) {{ {nodes} }}")
    program = c_api.compiled(model)
    assert reason in text(get("program_traits", program).why_no_merging)
    assert merged(model, rows(1, 2, 1)) == [1, 1, 1]


def test_random_numbers_are_no_state_and_are_not_merged():
    program = c_api.compiled(models.model("(float[N,2] x) => (y) { y = RandomUniformLike(x) }"))
    traits = get("program_traits", program)
    assert (traits.keeps_state, text(traits.why_no_merging)) == (
        False,
        "the model draws random numbers",
    )


def test_inputs_that_stretch_and_empty_ones_run_as_they_are():
    model = models.model("(float[N,2] x, float[M,2] z) => (y) { y = Add(x, z) }")
    counts = [(2, 2), (3, 1), (1, 1), (0, 0)]
    requests = [{"x": models.floats(x, 2), "z": np.ones((z, 2), "f")} for x, z in counts]
    assert merged(model, requests) == [2, 1, 2, 1]
