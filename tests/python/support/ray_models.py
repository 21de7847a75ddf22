"""Models for the tests of offramp.ray, and their judge."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from offramp.ray._files import write_file
from offramp.ray._shipping import Worker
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
# Attention over the places that the mask shows, and their mean.
ENCODER = model(
    """(int64[batch, seq] ids, int64[batch, seq] mask) => (float[batch, seq, 3] states,
                                                           float[batch, 3] pooled) {
      x = Gather(table, ids)
      keys = Transpose<perm = [0, 2, 1]>(x)
      scores = MatMul(x, keys)
      row = Unsqueeze(mask, one)
      shown = Cast<to = 9>(row)
      masked = Where(shown, scores, hidden)
      weights = Softmax(masked)
      states = MatMul(weights, x)
      shares = Cast<to = 1>(row)
      total = MatMul(shares, states)
      count = ReduceSum(shares, two)
      mean = Div(total, count)
      pooled = Squeeze(mean, one)
    }""",
    table=floats(50, 3),
    hidden=np.float32(-np.inf),
    one=[1],
    two=[2],
)

SHIFTED = model("(float[N,3] x, float[K] shift) => (y) { y = Add(x, shift) }", shift=floats(3))


def tokens(rows, length, seed=0):
    ids = np.random.default_rng(seed).integers(50, size=(rows, length))
    return {"ids": ids, "bias": floats(rows, 3, seed=seed)}


@functools.cache
def _session(serialized):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(serialized, options)


def assert_right(outputs, inputs, proto=EMBEDDER):
    session = _session(proto.SerializeToString())
    assert outputs
    for found, expected in zip(outputs.values(), session.run(list(outputs), inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


def sentence(length, seed=0, rows=1):
    ids = np.random.default_rng(seed).integers(50, size=(rows, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


def compiled(source, **options):
    """The program as a worker has it, and its signature."""
    with tempfile.TemporaryDirectory() as folder:
        file = write_file(source, options, Path(folder))
        return Worker(None, None).load(np.fromfile(file.path, np.uint8)), file.signature
