"""Processes that are killed while they write, and processes that share one cache."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import offramp
from support import checks, command, models

X = models.floats(2, 512)
WEIGHTS = [models.floats(512, 1024, seed=seed) for seed in range(3)]
ROOM_FOR_TWO = "5MiB"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Models alike in all but their weights, which are large enough that writing takes a while."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OFFRAMP_CACHE_DIR", "cache")
    np.save("x.npy", X)
    for index, weights in enumerate(WEIGHTS):
        model = models.model("(float[N,512] x) => (y) { y = MatMul(x, w) }", w=weights)
        onnx.save(model, f"{index}.onnx")


def arguments(verb, index, *rest):
    return [verb, f"{index}.onnx", "--backends", "reference", "--cache-limit", ROOM_FOR_TWO, *rest]


def whose_answer(y):
    errors = [checks.relative_error(y, X @ weights) for weights in WEIGHTS]
    assert min(errors) < 1e-5
    return np.argmin(errors)


def test_a_kill_at_any_moment_leaves_the_old_file_or_the_new(tmp_path, full):
    def compile_for(index, seconds):
        line = [*command.NATIVE, *arguments("compile", index, "-o", "m.ofr")]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
            time.sleep(seconds)
            process.kill()
        return process.returncode != 0

    start = time.perf_counter()
    command.succeeds(*arguments("compile", 0, "-o", "m.ofr"), program=command.NATIVE)
    span, draw, saved, kills = time.perf_counter() - start, random.Random(0), 0, 0
    while kills < (200 if full else 20):
        index = draw.randrange(len(WEIGHTS))
        was_killed = compile_for(index, draw.uniform(0, span))
        # This keeps the kills near the end, where the writing is, however fast the machine.
        span *= 1.02 if was_killed else 0.9
        kills += was_killed
        before, saved = saved, whose_answer(offramp.load("m.ofr")(X))
        assert saved == index or (was_killed and saved == before)
        cached = offramp.compile(f"{index}.onnx", backends=["reference"], cache_limit=ROOM_FOR_TWO)
        assert whose_answer(cached(X)) == index
    command.succeeds("cache", "clear", program=command.NATIVE)
    assert list((tmp_path / "cache").iterdir()) == []


def test_eight_processes_share_a_cache_that_evicts_and_is_cleared(tmp_path, full):
    def work(worker):
        draw, hits = random.Random(worker), 0
        for _ in range(40 if full else 4):
            if draw.random() < 0.05:
                command.succeeds("cache", "clear", program=command.NATIVE)
            index, output = draw.randrange(len(WEIGHTS)), f"{worker}.npz"
            line = arguments("run", index, "--input", "x=x.npy", "-o", output, "-v")
            hits += "is in the cache" in command.succeeds(*line, program=command.NATIVE).stderr
            assert whose_answer(np.load(output)["y"]) == index
        return hits

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(work, range(8))) > 0
    assert len(list((tmp_path / "cache").iterdir())) <= 2
