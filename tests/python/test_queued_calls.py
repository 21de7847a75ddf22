"""Calls that return before the GPU has run them: their faults, their inputs, and their capture."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import offramp
from support import checks

torch = pytest.importorskip("torch")
pytestmark = [checks.needs_gpu, pytest.mark.parametrize("backend", ["cuda", "tensorrt"])]

DELAY = 200_000_000  # Cycles, which are about 0.1 s.


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(1000, 64)
        self.layer = torch.nn.Linear(64, 64)

    def forward(self, ids):
        return self.layer(self.table(ids))


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 2))

    def forward(self, at):
        self.rows.index_copy_(0, at, self.rows.sum(0, keepdim=True) + 1)
        return self.rows * 1


class Sum(torch.nn.Module):
    def forward(self, a, b):
        return (a + b).relu()


def ids(*values):
    return torch.tensor(values, device="cuda")


def compiled(module, backend, *examples, **options):
    module = module.cuda().requires_grad_(False)
    program = offramp.compile(module, example_inputs=examples, backends=[backend], **options)
    assert checks.backends_of(program.report) == [backend]
    return module, program


def hold_up():
    """Keeps the stream busy. The result tells whether it has caught up."""
    torch.cuda._sleep(DELAY)
    return torch.cuda.current_stream().record_event()


def test_a_fault_gives_nan_and_raises_at_the_next_call(backend):
    module, program = compiled(Lookup(), backend, ids(1, 2))
    good, bad = ids(3, 999), ids(3, 5000)
    for _ in range(20):
        program(good.clone())
        program(good)
    delay = hold_up()
    spoiled, sound = program(bad), program(good)
    assert not delay.query(), "a call waited"
    assert spoiled.isnan().all()
    torch.testing.assert_close(sound, module(good))
    with pytest.raises(offramp.Error, match=r"earlier call.*embedding.*out of range.*1000"):
        program(good)
    torch.testing.assert_close(program(good), module(good))
    program(ids(-1, 0))
    with pytest.raises(offramp.Error, match="none may be negative"):
        program.wait()
    program.wait()


def test_checked_raises_in_the_call(backend):
    _, program = compiled(Lookup(), backend, ids(1, 2), checked=True)
    with pytest.raises(offramp.Error, match="out of range"):
        program(ids(1, 1000))
    program.wait()


def test_a_fault_is_its_own_callers_alone(backend, capfd):
    module, program = compiled(Lookup(), backend, ids(1, 2))
    with ThreadPoolExecutor(1) as other:
        other.submit(program, ids(1, 1000)).result()
        torch.cuda.synchronize()
        torch.testing.assert_close(program(ids(1, 2)), module(ids(1, 2)))
        program.wait()
        with pytest.raises(offramp.Error, match="out of range"):
            other.submit(program.wait).result()
    program(ids(1, 1000))
    del program
    gc.collect()
    assert "nobody read this error" in capfd.readouterr().err


@pytest.mark.parametrize("bound", [False, True])
def test_no_call_behind_a_fault_changes_the_state(backend, bound):
    module, program = compiled(Cache(), backend, ids(0))
    context = program.context(stream=torch.cuda.current_stream())
    at, y = ids(0), torch.empty(4, 2, device="cuda")
    context.bind({"at": at}, {program.outputs[0].name: y})

    def call(position):
        at.fill_(position)
        (result,) = (context.run() if bound else context.run({"at": at})).values()
        return result.clone()

    for step in range(8):
        torch.testing.assert_close(call(step % 4), module(ids(step % 4)))
    if bound:
        hold_up()
        assert all(result.isnan().all() for result in [call(4), call(1), call(2)])
    else:
        call(4)
    with pytest.raises(offramp.Error, match="none changed the state"):
        context.wait()
    torch.testing.assert_close(call(3), module(ids(3)))


def test_an_overflow_raises_and_nan_in_the_inputs_does_not(backend):
    x = torch.randn(4, 64, device="cuda")
    layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    _, program = compiled(layers, backend, x, precision="fp16")
    x[0, 0] = torch.nan
    assert program(x).isnan().any(1).tolist() == [True, False, False, False]
    program.wait()
    program(x.nan_to_num() * 1e6)
    with pytest.raises(offramp.Error, match="infinite or NaN in fp16"):
        program.wait()


@pytest.mark.parametrize("bound", [False, True])
def test_a_pinned_input_is_read_at_the_call(backend, bound):
    a, b = torch.ones(1 << 12, device="cuda"), torch.ones(1 << 12).pin_memory()
    _, program = compiled(Sum(), backend, a, a.clone())
    context = program.context(stream=torch.cuda.current_stream())
    context.bind({"a": a, "b": b}, {program.outputs[0].name: torch.empty_like(a)})
    for value in range(5):
        b.fill_(value)
        hold_up()
        (y,) = (context.run() if bound else context.run({"a": a, "b": b})).values()
        b.fill_(-9)
        assert (y == value + 1).all()


@pytest.mark.parametrize("own_context", [False, True])
def test_a_temporary_from_another_stream_lasts_until_it_is_read(backend, own_context):
    a = torch.ones(1 << 16, device="cuda")
    _, program = compiled(Sum(), backend, a, a.clone())
    stream = torch.cuda.Stream()
    context = program.context(stream=stream)
    results = []
    for value in range(6):
        temporary = torch.full_like(a, value)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            hold_up()
            if not own_context:
                results.append(program(a, temporary))
        if own_context:
            results += context.run({"a": a, "b": temporary}).values()
        del temporary
        torch.full_like(a, -9)
    torch.cuda.synchronize()
    assert [y.unique().tolist() for y in results] == [[value + 1] for value in range(6)]


@pytest.mark.parametrize("warm", [False, True])
def test_a_call_is_captured_in_the_callers_graph(backend, warm):
    module, program = compiled(Lookup(), backend, ids(1, 2))
    given = ids(1, 2)
    for _ in range(3 * warm):
        program(given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = program(given + 1) * 2
    for first in range(3):
        given.copy_(ids(first, 7))
        graph.replay()
        torch.testing.assert_close(program(ids(5, 5)), module(ids(5, 5)))
        torch.testing.assert_close(y, module(given + 1) * 2)
    given.fill_(999)
    graph.replay()
    assert y.isnan().all()
    with pytest.raises(offramp.Error, match="out of range"):
        program.wait()


def test_a_captured_call_on_bound_buffers_advances_the_state(backend):
    module, program = compiled(Cache(), backend, ids(0))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        context = program.context(stream=stream)
        at, y = ids(1), torch.empty(4, 2, device="cuda")
        context.bind({"at": at}, {program.outputs[0].name: y})
        for _ in range(5):
            context.run()
            module(at)
        with torch.cuda.graph(graph, stream=stream):
            context.run()
        for call in (graph.replay, context.run, graph.replay, graph.replay, context.run):
            call()
            torch.testing.assert_close(y, module(at))
        context.reset()
        graph.replay()
        torch.testing.assert_close(y, Cache().cuda()(at))


def test_a_call_that_cannot_be_captured_says_why(backend):
    _, program = compiled(Lookup(), backend, ids(1, 2), checked=True)
    given = ids(1, 2)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        given += 1
        with pytest.raises(offramp.Error, match=r"cannot be captured.*checked"):
            program(given)
