"""The choice of a GPU, and its memory. Two are emulated, since few machines have two."""

import gc
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import offramp
from support import checks, emulator, models

W = models.floats(64, 64) / 8
MODEL = models.model("(float[N,64] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", w=W)
X = models.floats(2, 64)


def compiled(**options):
    return offramp.compile(MODEL, **checks.CUDA, require_full=True, **options)


def assert_right(program, x=X):
    checks.assert_same(program.run({"x": x}), [np.tanh(x @ W)])


def memory_in_use():
    gc.collect()
    return [emulator.memory_in_use(gpu) for gpu in (0, 1)]


def two_programs(path):
    before = memory_in_use()
    second = compiled(device=1)
    assert_right(second)
    assert memory_in_use()[0] == before[0]
    assert memory_in_use()[1] >= before[1] + W.nbytes
    second.save(path)
    programs = [offramp.load(path), offramp.load(path, device=1)]
    for gpu, program in enumerate(programs * 3):
        assert_right(program)
        assert program(emulator.on_the_gpu(X, gpu % 2)).__dlpack_device__() == (
            emulator.DLPACK_CUDA,
            gpu % 2,
        )

    on_second = second(emulator.on_the_gpu(X, 1))
    with pytest.raises(offramp.Error, match='input "x" is on GPU 1, but the program is on GPU 0'):
        programs[0](on_second)
    with pytest.raises(offramp.Error, match='output "y" is on GPU 1, but the program is on GPU 0'):
        programs[0].context().bind({"x": X}, {"y": on_second})
    y = np.empty_like(X)
    context = second.context()
    context.bind({"x": on_second}, {"y": y})
    context.run()
    checks.assert_same([y], [np.tanh(np.tanh(X @ W) @ W)])
    with pytest.raises(offramp.OptionError, match="device is 2, but this process sees 2 GPUs"):
        compiled(device=2)


def test_each_program_stays_on_its_own_gpu(tmp_path):
    emulator.emulated(two_programs, tmp_path / "m.ofr")


def test_a_gpu_that_does_not_exist_is_an_error(tmp_path):
    offramp.compile(MODEL, **checks.CPU).save(tmp_path / "m.ofr")
    for start, model in [(offramp.compile, MODEL), (offramp.load, tmp_path / "m.ofr")]:
        with pytest.raises(offramp.OptionError, match="device is 99, but"):
            start(model, device=99)


def full_gpu(path):
    program = compiled()
    program.save(path)
    assert_right(program)
    large = models.floats(64, 64)
    # With the same weights, it would need no memory.
    other = models.model("(float[N,64] x) => (y) { y = MatMul(x, w) }", w=-W)
    before = memory_in_use()
    with emulator.spare_memory(1000):
        for attempt in (lambda: offramp.compile(other, **checks.CUDA), lambda: offramp.load(path)):
            with pytest.raises(offramp.Error, match="out of GPU memory"):
                attempt()
            assert memory_in_use() == before
        with pytest.raises(offramp.Error, match="out of GPU memory"):
            program(large)
        for _ in range(3):
            assert_right(program)
    assert_right(program, large)
    assert_right(offramp.load(path))


def test_a_full_gpu_is_an_error_that_leaves_all_usable(tmp_path):
    emulator.emulated(full_gpu, tmp_path / "m.ofr")


def many_callers():
    program = compiled()
    contexts = [program.context() for _ in range(8)]
    before = memory_in_use()[0]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(assert_right, contexts))
    assert memory_in_use()[0] - before < W.nbytes

    def cycle():
        for rows in range(20, 0, -1):
            for _ in range(2):
                assert_right(program, models.floats(rows, 64))
        return memory_in_use()

    assert cycle() == cycle()


def test_callers_share_the_weights_and_new_shapes_take_no_more_memory():
    emulator.emulated(many_callers)


@checks.needs_gpu
@pytest.mark.parametrize("backend", ["tensorrt", "cuda"])
def test_a_real_gpu_that_is_full(backend):
    program = offramp.compile(MODEL, backends=[backend], require_full=True)
    # Pages that nobody touches take no memory on the host.
    huge = mmap.mmap(-1, 1 << 38, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    for _ in range(3):
        assert_right(program)
        with pytest.raises(offramp.Error, match="out of GPU memory"):
            program(np.frombuffer(huge, np.float32).reshape(-1, 64))


@checks.needs_gpu
@pytest.mark.parametrize("fallback_ops", [[], ["Tanh"]])
def test_threads_on_cuda_with_their_own_shapes_and_streams(fallback_ops):
    torch = pytest.importorskip("torch")
    model = models.model(
        "(float[N,64] x) => (y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }", w=W
    )
    program = offramp.compile(model, **checks.CUDA, fallback_ops=fallback_ops)
    assert checks.backends_of(program.report)[0] == "cuda"

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            for call in range(200):
                x = models.floats(1 + thread + call % 2, 64, seed=call)
                y = program(torch.from_numpy(x).cuda())
                checks.assert_same([y.cpu().numpy()], [np.tanh(x @ W) @ W])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.skipif(checks.HAS_GPU, reason="beside a real GPU, PyTorch fakes no others")
def test_a_pytorch_models_own_gpu_is_the_default():
    torch = pytest.importorskip("torch")
    from offramp._torch.tensors import default_to_own_gpu

    def chosen(model, examples, **options):
        default_to_own_gpu(options, model, examples)
        return options.get("device")

    with torch._subclasses.FakeTensorMode():
        model, x = torch.nn.Module(), torch.empty(2, device="cuda:2")
        assert chosen(model, (torch.empty(2),)) is None
        assert chosen(model, {"x": [x]}) == 2
        model.register_buffer("weights", torch.empty(2, device="cuda:1"))
        assert chosen(model, (x,)) == 1
        assert chosen(model, (x,), device=0) == 0
