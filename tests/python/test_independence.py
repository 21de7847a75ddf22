"""A program depends neither on its file nor on the other threads of a process that has forked."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import offramp
from support import checks, models

X = models.floats(2, 256)


@pytest.mark.parametrize("cached", [False, True])
def test_a_file_that_is_overwritten_or_cut_short(cached, tmp_path):
    def product(seed):
        weights = models.floats(256, 256, seed=seed)
        return models.model("(float[2,256] x) => (y) { y = MatMul(x, w) }", w=weights)

    offramp.compile(product(1), **checks.CPU).save(tmp_path / "other.ofr")
    options = {**checks.CPU, "cache_dir": tmp_path / "cache"}
    offramp.compile(product(0), **options).save(tmp_path / "model.ofr")
    for spoil in (
        lambda path: shutil.copyfile(tmp_path / "other.ofr", path),
        lambda path: path.write_bytes(b""),
    ):
        offramp.compile(product(0), **options).save(tmp_path / "model.ofr")
        if cached:
            program = offramp.compile(product(0), **options)
            assert program.report.to_dict()["from_cache"]
        else:
            program = offramp.load(tmp_path / "model.ofr")
        for path in [tmp_path / "model.ofr", *(tmp_path / "cache").glob("program-*")]:
            spoil(path)
        checks.assert_same([program(X)], checks.onnx_runtime(product(0), {"x": X}), atol=1e-4)


FORKING = """
import os, signal, threading, torch, offramp

@torch.library.custom_op("demo::pause", mutates_args=())
def pause(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

pause.register_fake(torch.empty_like)
inside, go_on = threading.Event(), threading.Event()

def kernel(inputs, outputs, stream):
    if threading.current_thread().name == "other":
        inside.set()
        go_on.wait()
    outputs[0][...] = inputs[0]

class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        return self.total.add_(pause(x)) * 1

offramp.register_kernel("demo::pause", kernel, device="cpu")
one = torch.ones(1)
program = offramp.compile(Total(), example_inputs=(one,), backends=["onednn"])
assert program(one) == 1
threads = [threading.Thread(target=program, args=(one * 10,), name=n) for n in ("other", "next")]
threads[0].start()
inside.wait()
threads[1].start()
child = os.fork()
if child == 0:
    signal.alarm(20)
    os._exit([int(program(one)) for _ in range(2)] != [2, 3])
go_on.set()
for thread in threads:
    thread.join()
assert os.waitpid(child, 0)[1] == 0 and program(one) == 22
"""


def test_a_fork_while_another_thread_is_in_a_call():
    pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)


FORKING_OFTEN = """
import os, signal, sys, threading, numpy as np, offramp

program, is_over = offramp.load(sys.argv[1]), False

def call(rows):
    return program(np.ones((rows, 256), np.float32))

def keep_planning():
    rows = 0
    while not is_over:
        call((rows := rows + 1) % 300 + 1)

thread = threading.Thread(target=keep_planning, daemon=True)
thread.start()
for rows in range(400, 440):
    child = os.fork()
    if child == 0:
        signal.alarm(20)
        os._exit(not np.allclose(call(rows), 256))
    assert os.waitpid(child, 0)[1] == 0
is_over = True
thread.join()
"""


def test_forks_while_another_thread_meets_new_shapes(tmp_path):
    ones = np.ones((256, 256), np.float32)
    model = models.model("(float[N,256] x) => (y) { y = MatMul(x, w) }", w=ones)
    offramp.compile(model, **checks.CPU).save(tmp_path / "m.ofr")
    subprocess.run(
        [sys.executable, "-c", FORKING_OFTEN, tmp_path / "m.ofr"], check=True, timeout=120
    )
