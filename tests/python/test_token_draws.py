"""The operator that draws a token from logits, judged by transformers' filters."""

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import stats
from transformers import TopKLogitsWarper, TopPLogitsWarper

import offramp
from support import checks, models, program_files

GRAPH = """opset 1
graph {{
  size rows in 1..100000
  size tokens in 1..1000000
  %0 = input "logits" : {0}[rows, tokens]
  %1 = input "temperature" : float32[rows]
  %2 = input "top_k" : int32[rows]
  %3 = input "top_p" : float32[rows]
  %4 = input "key" : int64[rows, 2]
  %5, %6 = draw_token(%0, %1, %2, %3, %4) : int32[rows], float32[rows]
  output "token" = %5
  output "log_probability" = %6
}}
"""
# Temperature, top_k and top_p.
SETTINGS = [(1, 0, 1), (0.7, 5, 1), (1.3, 0, 0.6), (0.8, 12, 0.9), (1, 0, 0), (1, 10**6, 0.99)]


def draw(options, folder, logits, settings):
    path = folder / "draw.ofr"
    offramp.compile(models.model("(float[1] x) => (y) { y = Neg (x) }"), **options).save(path)
    program_files.replace_graph(path, GRAPH.format(logits.dtype))
    program = offramp.load(path)
    assert ("cuda" in checks.backends_of(program.report)) == (options == checks.CUDA)
    columns = np.broadcast_to(settings, (len(logits), 3)).T
    inputs = {
        "logits": logits,
        "temperature": columns[0].astype("f"),
        "top_k": columns[1].astype("i"),
        "top_p": columns[2].astype("f"),
        "key": np.stack([np.full(len(logits), 5), np.arange(len(logits))], 1),
    }
    return tuple(program.run(inputs).values())


def probabilities(logits, temperature, top_k, top_p):
    scores = torch.from_numpy(logits.astype("d"))[None] / temperature
    if top_k:
        scores = TopKLogitsWarper(top_k)(None, scores)
    return TopPLogitsWarper(top_p)(None, scores).softmax(1)[0].numpy()


def test_tokens_are_as_likely_as_transformers_makes_them(tmp_path):
    logits, count = models.floats(30), 4000
    rows = np.tile(logits, (count * len(SETTINGS), 1))
    tokens, scores = draw(checks.CPU, tmp_path, rows, np.repeat(SETTINGS, count, 0))
    np.testing.assert_allclose(scores, np.log(probabilities(logits, 1, 0, 1))[tokens], atol=1e-5)
    for settings, drawn in zip(SETTINGS, tokens.reshape(-1, count), strict=True):
        expected, counts = probabilities(logits, *settings), np.bincount(drawn, minlength=30)
        assert not counts[expected == 0].any()
        if (expected > 0).sum() > 1:
            assert stats.chisquare(counts[expected > 0], count * expected[expected > 0])[1] > 1e-4


@pytest.mark.parametrize(
    ("dtype", "vocabulary", "spread"),
    [("float32", 50_257, 3), (ml_dtypes.bfloat16, 3001, 1), ("float32", 9, 1)],
)
def test_the_gpu_draws_what_the_cpu_does(tmp_path, dtype, vocabulary, spread):
    repeats = 30 if torch.cuda.is_available() else 2
    settings = np.repeat([*SETTINGS, (0, 0, 1), (2, 700, 0.3), (1, 0, 0.05)], repeats, 0)
    logits = np.random.default_rng(0).normal(0, spread, (len(settings), vocabulary))
    logits[1::2, : vocabulary // 2] = -np.inf
    arguments = (tmp_path, logits.astype(dtype), settings)
    tokens, scores = checks.call_on("CUDA", draw, *arguments)
    expected = draw(checks.CPU, *arguments)
    np.testing.assert_array_equal(tokens, expected[0])
    np.testing.assert_allclose(scores, expected[1], atol=1e-4)


@pytest.mark.parametrize("backend", ["CPU", "CUDA"])
def test_ties_and_logits_that_are_not_finite(backend, tmp_path):
    logits = np.zeros((4, 600), "f")
    logits[0, [300, 500]] = 1
    logits[1, [290, 400]] = np.nan
    logits[2, 7] = np.inf
    logits[3] = -np.inf
    settings = [(0, 0, 1), *[(1, 3, 0.5)] * 3]
    tokens, scores = checks.call_on(backend, draw, tmp_path, logits, settings)
    assert tokens.tolist() == torch.from_numpy(logits).argmax(1).tolist()
    assert np.isnan(scores).tolist() == [False, True, True, True]
