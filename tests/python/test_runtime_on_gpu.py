"""CUDA graphs, streams, threads and the caller's GPU memory."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import offramp
from support import checks, models

pytestmark = [checks.needs_gpu, pytest.mark.parametrize("driver", checks.drivers())]

W = models.floats(16, 16) / 4
LAYERS = models.model(
    "(float[N,16] x) => (y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }", w=W
)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def compiled(driver, **options):
    program = offramp.compile(LAYERS, **checks.TENSORRT, tensorrt_driver=driver, **options)
    assert checks.backends_of(program.report)[0] == "tensorrt"
    return program


def assert_right(x, y):
    checks.assert_same([y], [np.tanh(x @ W) @ W])


def test_each_shape_that_recurs_is_captured_once(driver, capfd, debug_log):
    program = compiled(driver)
    for seed in range(6):
        for rows in (5, 2):
            x = models.floats(rows, 16, seed=seed)
            assert_right(x, program(x))
    assert capfd.readouterr().err.count("captured a CUDA graph") == 2


def test_a_call_outside_the_default_range_builds_another_engine(driver):
    program = compiled(driver)
    before = program.report.to_dict()["regions"][0]["engine_bytes"]
    for rows in (3, 5000, 0, 3):
        x = models.floats(rows, 16)
        assert_right(x, program(x))
    assert program.report.to_dict()["regions"][0]["engine_bytes"] > before


def test_outputs_are_fresh_and_stay_on_the_gpu(driver, torch):
    program = compiled(driver)
    inputs = [models.floats(4, 16, seed=seed) for seed in range(5)]
    outputs = [program(torch.from_numpy(x).cuda()) for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        assert y.is_cuda
        assert_right(x, y.cpu().numpy())


@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "unaligned"])
def test_bound_buffers(driver, torch, offset):
    x, y = (torch.zeros(64 + offset, device="cuda")[offset:].view(4, 16) for _ in range(2))
    context = compiled(driver).context(stream=torch.cuda.current_stream())
    context.bind({"x": x}, {"y": y})
    for _ in range(5):
        x.normal_()
        context.run()
        assert_right(x.cpu().numpy(), y.cpu().numpy())


def test_threads_with_different_shapes(driver):
    program = compiled(driver)

    def work(thread):
        for call in range(200):
            x = models.floats(1 + thread + call % 2, 16, seed=call)
            assert_right(x, program(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_on_their_own_streams_around_a_fallback(driver, torch):
    program = compiled(driver, fallback_ops=["Tanh"])
    assert checks.backends_of(program.report) == ["tensorrt", "reference", "tensorrt"]

    def work(thread):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            context = program.context(stream=stream)
            for call in range(50):
                x = models.floats(1 + thread, 16, seed=call)
                y = context.run({"x": torch.from_numpy(x).cuda()})["y"]
                assert_right(x, y.cpu().numpy())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_saved_engine_runs_in_a_new_process_without_a_build(driver, tmp_path):
    compiled(driver).save(tmp_path / "m.ofr")
    np.save(tmp_path / "x.npy", x := models.floats(3, 16))
    command = [sys.executable, "-m", "offramp", "run", "-v", tmp_path / "m.ofr"]
    command += [f"--input=x={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npz"]
    log = subprocess.run(
        [*command, "--tensorrt-driver", driver], check=True, capture_output=True, text=True
    ).stderr
    assert "(tensorrt)" in log
    assert "building" not in log
    assert_right(x, np.load(tmp_path / "y.npz")["y"])


def test_a_region_takes_a_size_that_none_of_its_inputs_has(driver):
    model = models.model(
        """(float[N] x) => (y) {
             total = ReduceSum<keepdims=0>(x)
             shape = Shape(x)
             n = Squeeze(shape)
             steps = Range(zero, n, one)
             ramp = Cast<to=1>(steps)
             y = Add(ramp, total) }""",
        zero=0,
        one=1,
    )
    program = offramp.compile(
        model, **checks.TENSORRT, fallback_ops=["ReduceSum"], tensorrt_driver=driver
    )
    assert checks.backends_of(program.report) == ["reference", "tensorrt"]
    for size in (4, 9, 4, 4):
        x = models.floats(size)
        checks.assert_same([program(x)], [np.arange(size, dtype=np.float32) + x.sum()])
