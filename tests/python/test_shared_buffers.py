"""An input and an output that are bound to one buffer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import offramp
from support import emulator, models

# Each is a model's nodes, their other inputs, and values for those.
WRITES = {
    "rows": (
        "next = ScatterND(cache, i, x)",
        "int64[k, 2] i, float[k, 4] x",
        lambda: {"i": np.int64([[1, 5], [2, -1]]), "x": models.floats(2, 4)},
    ),
    "elements": (
        "next = ScatterElements<axis=1>(cache, i, x)",
        "int64[n, 1, 4] i, float[n, 1, 4] x",
        lambda: {"i": np.arange(12).reshape(3, 1, 4) % 6, "x": models.floats(3, 1, 4)},
    ),
    "everything": (
        "written = ScatterND(cache, i, x) next = Softmax<axis=0>(written)",
        "int64[k, 2] i, float[k, 4] x",
        lambda: {"i": np.int64([[1, 5], [2, -1]]), "x": models.floats(2, 4)},
    ),
}


def model_of(write, extents):
    nodes, operands, _ = WRITES[write]
    return models.model(
        f"""(float[{extents}] cache, {operands}, int64[1] j) => (next, y) {{
            before = ReduceMax<keepdims=0>(cache)
            {nodes}
            row = Gather(next, j)
            y = Add(row, before)
        }}"""
    )


def steps_in_one_buffer(backend, write, extents):
    import onnxruntime

    model = model_of(write, extents)
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    program = offramp.compile(model, backends=[backend])
    nodes = program.report.to_dict()["nodes"]
    assert any(node["op"] == "overwrite" for node in nodes) == (write != "everything")
    assert backend != "cuda" or {node["backend"] for node in nodes} == {"cuda"}
    there, back = (
        (emulator.on_the_gpu, emulator.on_the_host) if backend == "cuda" else (np.copy, np.copy)
    )

    cache = models.floats(3, 6, 4)
    inputs = WRITES[write][2]() | {"j": np.int64([1])}
    expected, _ = oracle.run(None, inputs | {"cache": cache})
    given = cache.copy()
    np.testing.assert_allclose(program.run(inputs | {"cache": given})["next"], expected, rtol=1e-5)
    assert_array_equal(given, cache)

    for context in program.context(), program.context(**{"stream": 0} if backend == "cuda" else {}):
        shared, y = there(cache), there(np.zeros((1, 6, 4), np.float32))
        bound = {name: there(value) for name, value in inputs.items()} | {"cache": shared}
        context.bind(bound, {"next": shared, "y": y})
        for _ in range(4):
            expected = oracle.run(None, inputs | {"cache": back(shared)})
            context.run()
            context.wait()
            np.testing.assert_allclose(back(shared), expected[0], rtol=1e-5)
            np.testing.assert_allclose(back(y), expected[1], rtol=1e-5)

        shared = there(cache)
        context.bind(bound | {"cache": shared, "j": there(np.int64([3]))}, {"next": shared, "y": y})
        with pytest.raises(offramp.Error, match="index"):
            context.run(), context.wait()
        assert_array_equal(back(shared), cache)


@pytest.mark.parametrize("extents", ["3, 6, 4", "n, capacity, 4"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("backend", ["reference", "onednn", "cuda"])
def test_a_cache_is_updated_in_its_own_buffer(backend, write, extents):
    if backend == "cuda":
        emulator.on_a_gpu(steps_in_one_buffer, backend, write, extents)
    else:
        steps_in_one_buffer(backend, write, extents)


def test_a_cache_may_grow_in_its_buffer():
    model = models.model(
        "(float[2, n] past, float[2, 1] x) => (present) { present = Concat<axis=1>(past, x) }"
    )
    context = offramp.compile(model, backends=["reference"]).context()
    memory, columns = np.zeros(8, np.float32), models.floats(2, 4)
    for n in range(4):
        past, present = memory[: 2 * n].reshape(2, n), memory[: 2 * n + 2].reshape(2, n + 1)
        context.bind({"past": past, "x": columns[:, n : n + 1].copy()}, {"present": present})
        context.run()
    assert_array_equal(present, columns)
