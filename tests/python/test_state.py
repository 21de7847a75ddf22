"""A model that writes to its buffers, as the program's own calls and its contexts see it."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import offramp
from support import checks

ONE = np.ones(1, np.float32)


@torch.library.custom_op("state_tests::linger", mutates_args=())
def linger(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


linger.register_fake(torch.empty_like)


def slow_copy(inputs, outputs, _stream):
    time.sleep(0.002)
    outputs[0][...] = inputs[0]


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total += linger(x)
        return self.total.clone()


@pytest.fixture
def program():
    offramp.register_kernel("state_tests::linger", slow_copy)
    return offramp.compile(Counter(), example_inputs=(torch.ones(1),))


def test_calls_from_several_threads_share_one_state(program):
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: program(ONE).item(), range(20))
    assert sorted(totals) == list(range(1, 21))


def test_the_state_outlasts_an_error_that_is_still_held(program):
    program(ONE)
    with pytest.raises(offramp.Error) as held:
        program(np.ones(2, np.float32))
    assert program(ONE) == 2
    assert held.traceback


def test_each_context_has_a_state_of_its_own(program):
    def count(context):
        return next(iter(context.run({"x": ONE}).values())).item()

    one, other = program.context(), program.context()
    assert [count(one), count(one), count(other), program(ONE).item()] == [1, 2, 1, 1]
    one.reset()
    assert [count(one), count(other)] == [1, 2]


class Sequences(torch.nn.Module):
    """Four sequences, with a cache, a length and a summary each, and one count of steps."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.full([4, 8, 2], 0.5, dtype=torch.bfloat16))
        self.register_buffer("lengths", torch.ones(4, dtype=torch.int64))
        self.register_buffer("summary", torch.arange(8.0).view(4, 2))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.cache[torch.arange(4), self.lengths] = x.bfloat16()
        self.lengths += 1
        self.summary += x
        self.steps += 1
        return self.cache.float().sum(1) + self.summary * self.steps


ROWS = torch.arange(8.0).view(4, 2)


def step_both(context, model):
    torch.testing.assert_close(next(iter(context.run({"x": ROWS}).values())), model(ROWS))
    assert sorted(context.state) == sorted(model.state_dict())
    for name, tensor in model.state_dict().items():
        np.testing.assert_array_equal(context.state[name].astype(float), tensor.double())


def read_write_and_reset(options):
    model, fresh = Sequences(), Sequences()
    program = offramp.compile(model, example_inputs=(ROWS,), **options)
    context, other = program.context(), program.context()
    step_both(context, model)

    context.state["lengths"] = [3, 0, 5, 2]
    model.lengths = torch.tensor([3, 0, 5, 2])
    model.summary *= 2
    context.state["summary"] = model.summary.cuda() if torch.cuda.is_available() else model.summary
    step_both(context, model)

    context.reset(rows=[3, 1])
    for name in ("cache", "lengths", "summary"):
        getattr(model, name)[[1, 3]] = getattr(fresh, name)[[1, 3]]
    step_both(context, model)

    context.reset(rows=torch.tensor([0]), names=["summary"])
    model.summary[0] = fresh.summary[0]
    other.state.update(context.state)
    step_both(other, model)

    context.reset()
    step_both(context, fresh)


@checks.on_each_backend
def test_state_is_read_written_and_reset_by_rows(backend):
    checks.call_on(backend, read_write_and_reset)


def test_a_wrong_use_of_state_is_named_and_changes_nothing():
    model = Sequences()
    context = offramp.compile(model, example_inputs=(ROWS,), **checks.CPU).context()
    step_both(context, model)
    assert "keys" not in context.state
    assert context.state.get("keys") is None
    for use, complaint in [
        (lambda: context.state["keys"], 'no state "keys"; its states are .*"lengths"'),
        (lambda: context.state.update({"lengths": [1, 2]}), r"is int64\[4\], but .* int64\[2\]"),
        (lambda: context.state.update({"summary": ROWS.double()}), "float32.* but .*float64"),
        (lambda: context.state.update({"steps": None}), 'the value for state "steps"'),
        (lambda: context.reset(rows=[0, 4]), "has no row 4"),
        (lambda: context.reset(rows=[-1]), "has no row -1"),
        (lambda: context.reset(rows=3), "a list of row numbers"),
        (lambda: context.reset(rows=np.array([True, False])), "a list of row numbers"),
        (lambda: context.reset(rows=[0], names=["cache", "steps"]), '"steps" .* no row 0'),
        (lambda: context.reset(rows=[0], names=["keys"]), 'no state "keys"'),
        (lambda: context.reset(names=["cache"]), "need rows"),
    ]:
        with pytest.raises(offramp.Error, match=complaint):
            use()
    step_both(context, model)


def test_rows_are_not_guessed_among_states_of_different_lengths():
    model = Sequences()
    model.steps = torch.zeros(2)
    context = offramp.compile(model, example_inputs=(ROWS,), **checks.CPU).context()
    with pytest.raises(offramp.Error, match="do not have the same rows"):
        context.reset(rows=[1])
