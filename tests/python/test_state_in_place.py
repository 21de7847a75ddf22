"""State of which a call writes a part is written where it lies, and a failed call undoes that."""

import contextlib
import copy
import itertools
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import offramp
from support import checks, emulator


class Stepper(nn.Module):
    """Its `forward` is `step`, of a row x and two places i. A third place, j, may then fail it."""

    def __init__(self, step, rows=8, dtype=torch.float32):
        super().__init__()
        self.step = step
        values = torch.arange(rows * 24).reshape(rows, 6, 4) % 97
        self.register_buffer("cache", values.to(dtype))

    def forward(self, x, i, j):
        return self.step(self.cache, x.to(self.cache.dtype), i).float().flatten()[j] + x.sum()


def index_copy(c, x, i):
    return c.index_copy_(0, i, torch.stack([x, -x])[:, None].expand(2, 6, 4))[i]


def index_copy_within(c, x, i):
    return c.index_copy_(1, i[:1], x.expand(len(c), 1, 4)).sum(1)


def index_put(c, x, i):
    c[i - 8, i] = x
    return c[i]


def index_put_apart(c, x, i):
    c[i, :, i[:1] % 4] = x[0]
    return c[2]


def slices(c, x, _i):
    c[2:4, 1] = x
    c[5, ::2, 1:3] = x[:2]
    return c[2:6]


def slice_from_data(c, x, i):
    start = i[0].item()
    torch._check(start >= 0)
    torch._check(start <= 6)
    c[start : start + 2] = x
    return c[i]


def scatter(c, x, i):
    return c.scatter_(0, i.view(2, 1, 1).expand(2, 6, 4), x.expand(2, 6, 4))[i]


def scatter_elements(c, x, i):
    return c.scatter_(1, torch.stack([i, 5 - i])[None].transpose(1, 2), x.view(1, 2, 2))[0]


def select_and_copy(c, x, i):
    c.select(1, 3).copy_(x)
    return c[i]


def where_equal(c, x, i):
    c.copy_(torch.where(torch.arange(6).view(6, 1) == 2 * i[1], x, c))
    return c[3]


def add_to_slice(c, x, _i):
    c[3] += x
    c[3, 2].mul_(2)
    return c[3]


def accumulate(c, x, i):
    c.index_add_(0, torch.cat([i, i[:1]]), x.expand(3, 6, 4))
    return c[i]


def accumulate_within(c, x, i):
    return c.index_add_(1, i[:1], x.expand(len(c), 1, 4))[1]


def twice(c, x, i):
    c[i] = x
    first = c[i].sum(0)
    c[i[:1]] = first * 0.5
    return first + c[i]


def through_views(c, x, i):
    c[1].index_copy_(0, i[:1], x[None])
    c[2].t().index_copy_(1, i[1:], -x[:, None])
    c.view(-1, 4)[i + 30] = 2 * x
    return c[1][i] + c[2, i] + c.view(-1, 4)[i + 30]


def delay(c, x, i):
    old = c[i].clone()
    c[i] = x
    return old


def old_and_new(c, x, i):
    old = c[1:3].clone().transpose(1, 2)
    c[i] = x
    return old[1:] - c[i].transpose(1, 2)


def move_rows(c, _x, _i):
    c[1:3] = c[0:2].clone()
    return c[2]


def give_all(c, x, i):
    c[i] = x
    return c


def shift(c, x, _i):
    c.copy_(torch.cat([c[1:], x.expand(1, 6, 4)]))
    return c[3]


def keep_all_the_old(c, x, i):
    old = c.clone()
    c[i] = x
    return old - c


def restore_a_part(c, x, i):
    old = c.clone()
    c[i] = x
    c.copy_(torch.cat([old[:4], c[4:]]))
    return c[i]


IN_PLACE = [
    index_copy,
    index_copy_within,
    index_put,
    index_put_apart,
    slices,
    slice_from_data,
    scatter,
    scatter_elements,
    select_and_copy,
    where_equal,
    add_to_slice,
    accumulate,
    accumulate_within,
    twice,
    through_views,
    delay,
    old_and_new,
    move_rows,
    give_all,
]
REPLACED = [shift, keep_all_the_old, restore_a_part]


def inputs(count, places=(0, 1), last=3):
    x = torch.arange(4.0) + count
    return {"x": x, "i": (torch.tensor(places) + count) % 6, "j": torch.tensor([0, 1, last])}


def compiled(model, decomposed=False, **options):
    exported = torch.export.export(copy.deepcopy(model), (), inputs(0))
    return offramp.compile(exported.run_decompositions() if decomposed else exported, **options)


def writers(program):
    return {
        node["backend"] for node in program.report.to_dict()["nodes"] if node["op"] == "overwrite"
    }


def expect_as_in_pytorch(context, model):
    for count in range(4):
        with pytest.raises(offramp.Error, match="out of range"):
            context.run(inputs(count + 9, last=999_999))
        (y,) = context.run(inputs(count)).values()
        assert_close(y, model(**inputs(count)))
        np.testing.assert_allclose(context.state["cache"].astype(float), model.cache.double(), 1e-6)


@pytest.mark.parametrize("step", IN_PLACE + REPLACED)
def test_on_the_cpu(step):
    model = Stepper(step)
    for options in [checks.CPU, {"backends": ["reference"]}]:
        program = compiled(model, **options)
        assert bool(writers(program)) == (step in IN_PLACE)
        expect_as_in_pytorch(program.context(), copy.deepcopy(model))


@pytest.mark.parametrize(
    ("step", "is_functional", "count"),
    [
        (through_views, False, 16),
        (slices, False, 20),
        (slices, True, 20),
        (add_to_slice, True, 28),
        (twice, True, 72),
    ],
)
def test_no_more_is_written_than_the_model_writes(step, is_functional, count):
    model = Stepper(step)
    program = compiled(model, is_functional, **checks.CPU)
    report = program.report.to_dict()
    updates = [node["inputs"][2] for node in report["nodes"] if node["op"] == "overwrite"]
    shapes = [re.findall(r"\[(\d+), (\d+)", report["values"][x]["type"])[0] for x in updates]
    assert sum(int(rows) * int(length) for rows, length in shapes) == count
    expect_as_in_pytorch(program.context(), model)


def on_a_gpu(options, step, rows):
    model = Stepper(step, rows)
    program = compiled(model, **options, require_full=options == checks.CUDA)
    assert writers(program) == (set(options["backends"]) if step in IN_PLACE else set())
    expect_as_in_pytorch(program.context(), model)


@pytest.mark.parametrize("step", IN_PLACE + REPLACED)
def test_on_cuda(step, full):
    if not (full or checks.HAS_GPU or step in (twice, old_and_new)):
        pytest.skip("the emulator compiles slowly, so this needs --full")
    checks.call_on("CUDA", on_a_gpu, step, 8)


@checks.needs_gpu
@pytest.mark.parametrize("step", [index_copy, index_copy_within, slices, twice, old_and_new])
def test_on_tensorrt(step):
    on_a_gpu(checks.TENSORRT, step, 8192)


@pytest.mark.parametrize(("step", "regions"), [(index_copy, 3), (index_copy_within, 2)])
def test_a_write_parts_engines_only_if_a_part_is_then_read(step, regions):
    exported = torch.export.export(Stepper(step, 8192), (), inputs(0))
    report = offramp.explain(exported, backends=["tensorrt"], target="sm89", require_full=True)
    assert len(report.to_dict()["regions"]) == regions


def hold_the_state_once():
    model = Stepper(index_copy, 50_000)
    program = compiled(model, **checks.CUDA)
    program.context().run(inputs(0))
    before = emulator.memory_in_use()
    context = program.context()
    context.run(inputs(0))
    assert 1 <= (emulator.memory_in_use() - before) / model.cache.nbytes < 1.01


def test_a_context_holds_the_state_once():
    emulator.emulated(hold_the_state_once)


class Sorting(Stepper):
    def forward(self, x, i, j):
        self.cache[i] += x
        return (self.cache[i[:1]].sum() * j).sort().values


def run_out_of_memory():
    model = Sorting(None)
    sizes = {"x": None, "i": None, "j": [torch.export.Dim.DYNAMIC]}
    exported = torch.export.export(copy.deepcopy(model), (), inputs(0), dynamic_shapes=sizes)
    context = offramp.compile(exported, **checks.CUDA).context()
    given = inputs(0) | {"j": torch.arange(5000)}
    for spare in itertools.count(0, 10_000):
        with contextlib.suppress(offramp.Error), emulator.spare_memory(spare):
            context.run(given)
            break
        np.testing.assert_array_equal(context.state["cache"], model.cache)
    model(**given)
    np.testing.assert_array_equal(context.state["cache"], model.cache)
    assert spare > 0


def test_a_call_that_runs_out_of_memory_after_a_write_undoes_it():
    emulator.emulated(run_out_of_memory)


def test_a_write_out_of_range_names_its_node():
    model = Stepper(twice)
    context = compiled(model, **checks.CPU).context()
    with pytest.raises(offramp.Error, match=r"index_put.*out of range for an extent of 8"):
        context.run(inputs(0) | {"i": torch.tensor([1, 8])})
    assert_close(torch.tensor(context.state["cache"]), model.cache)


class Product(Stepper):
    def __init__(self):
        super().__init__(None)
        self.layer = nn.Linear(4, 4)
        nn.init.ones_(self.layer.weight)

    def forward(self, x, i, j):
        self.cache[i] += x
        return self.layer(self.cache[i] * j[2])


def test_an_overflow_undoes_the_write_and_an_infinity_of_the_input_does_not():
    model = Product()
    program = compiled(model, **checks.CPU, precision="fp16")
    assert writers(program)
    context = program.context()
    with pytest.raises(offramp.Error, match="infinite or NaN in fp16"):
        context.run(inputs(0, last=10_000))
    assert_close(torch.tensor(context.state["cache"]), model.cache)
    infinite = inputs(0) | {"x": torch.full([4], torch.inf)}
    context.run(infinite)
    model(**infinite)
    assert_close(torch.tensor(context.state["cache"]), model.cache)


@checks.needs_gpu
@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
@pytest.mark.parametrize("way", ["plain", "bound", "captured"])
def test_queued_calls_behind_a_fault_leave_it_as_it_was(backend, way):
    model = Stepper(twice, 8192)
    stream = torch.cuda.Stream()
    context = compiled(model, backends=[backend]).context(stream)
    with torch.cuda.stream(stream):
        given = {name: x.cuda() for name, x in inputs(0).items()}
        context.bind(given, {name: y.clone() for name, y in context.run(given).items()})
        model(**inputs(0))
        call = (lambda: context.run(given)) if way == "plain" else context.run
        if way == "captured":
            torch.cuda._sleep(100_000_000)
            call()
            model(**inputs(0))
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            call()
            graph.capture_end()
            call = graph.replay
        calls = [inputs(1), inputs(2), inputs(3), inputs(4, (0, 0), last=999), inputs(5)]
        on_gpu = [{name: x.cuda() for name, x in each.items()} for each in calls]
        for count, each in enumerate(on_gpu):
            if count == 3:
                torch.cuda._sleep(100_000_000)
            for name, x in each.items():
                given[name].copy_(x)
            call()
        stream.synchronize()
    with pytest.raises(offramp.Error, match="none changed the state"):
        context.wait()
    for each in calls[:3]:
        model(**each)
    assert_close(torch.tensor(context.state["cache"]), model.cache)


def test_a_saved_program_writes_in_place_too(tmp_path):
    model = Stepper(twice)
    compiled(model, **checks.CPU).save(tmp_path / "model.ofr")
    program = offramp.load(tmp_path / "model.ofr")
    assert writers(program)
    expect_as_in_pytorch(program.context(), model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.int64])
def test_other_types(dtype):
    model = Stepper(slices, dtype=dtype)
    expect_as_in_pytorch(compiled(model, **checks.CPU).context(), model)


class Appending(Stepper):
    def __init__(self):
        super().__init__(None)
        self.register_buffer("at", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        rows, length, _ = x.shape
        self.cache[:rows, :length] += x
        self.cache[self.at + 4] = x[0, 0]
        self.at += 1
        return self.cache[:rows, : length + 1] * 2


def append(options):
    model = Appending()
    sizes = ({0: torch.export.Dim("rows", max=4), 1: torch.export.Dim("length", max=4)},)
    exported = torch.export.export(Appending(), (torch.ones(2, 3, 4),), dynamic_shapes=sizes)
    program = offramp.compile(exported, **options)
    assert writers(program)
    for shape in [(2, 3, 4), (4, 2, 4), (3, 4, 4)]:
        x = torch.randn(shape)
        assert_close(program(x), model(x))


@pytest.mark.parametrize("backend", ["CPU", "CUDA"])
def test_sizes_that_vary(backend):
    checks.call_on(backend, append)
