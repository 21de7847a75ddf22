"""A model for the tests of offramp.ray, and its judge."""

import numpy as np
import onnxruntime

from support.models import floats, model

EMBEDDER = model(
    """(int64[batch, seq] ids, float[batch, 3] bias) => (float[batch, seq, 3] states,
                                                         float[batch, 3] pooled) {
      embedded = Gather(table, ids)
      states = Tanh(embedded)
      mean = ReduceMean<keepdims = 0>(states, one)
      pooled = Add(mean, bias)
    }""",
    table=floats(50, 3),
    one=[1],
)


def tokens(rows, length, seed=0):
    ids = np.random.default_rng(seed).integers(50, size=(rows, length))
    return {"ids": ids, "bias": floats(rows, 3, seed=seed)}


def assert_right(outputs, inputs, proto=EMBEDDER):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    assert outputs
    for found, expected in zip(outputs.values(), session.run(list(outputs), inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)
