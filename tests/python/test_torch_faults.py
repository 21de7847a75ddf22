"""Data that PyTorch refuses is refused, and what it takes is taken."""

import pytest

import offramp
from support import checks

torch = pytest.importorskip("torch")
F = torch.nn.functional


def asserting(x, i):
    torch._assert_async(i.min() >= 0, "no negative ids")
    return x + 1


def checking(x, i):
    last = i[1].item()
    torch._check(last >= 0)
    return x * last


def asserting_in_a_branch(x, i):
    return torch.cond(x.sum() > 0, lambda: asserting(x, i), lambda: x - 1)


# Each takes x of [4, 4] and two indices.
CALLS = {
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "take_along_dim": lambda x, i: x.take_along_dim(i[None], 1),
    "take_along_all": lambda x, i: x.take_along_dim(i),
    "take": lambda x, i: x[0].take(i),
    "index": lambda x, i: x[i, i],
    "scatter": lambda x, i: x.scatter(1, i[None], 5.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[None], x, "amax"),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(1, i, x[:, :2]),
    "index_fill": lambda x, i: x.index_fill(1, i, 5.0),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "put": lambda x, i: x[0].put(i, x[1, :2]),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "smoothed": lambda x, i: F.cross_entropy(x[:2], i, label_smoothing=0.1),
    "ignored": lambda x, i: F.nll_loss(x[:2], i, ignore_index=-1),
    "one_hot": lambda x, i: F.one_hot(i, 4) + x[0],
    "max_unpool": lambda x, i: F.max_unpool1d(x[:1, :2], i[None], 2),
    "floor_divide": lambda x, i: x[0, 0] + 7 // (i + 1),
    "remainder": lambda x, i: x[0, 0] + 7 % (i + 1),
    "assertion": asserting,
    "check": checking,
    "branch": asserting_in_a_branch,
}
QUICK = ["embedding", "index_copy", "one_hot", "assertion"]


class Calling(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x, i):
        return CALLS[self.name](x, i)


def compare(options, name):
    x, module = torch.arange(16.0).reshape(4, 4), Calling(name)
    program = offramp.compile(module, example_inputs=(x, torch.tensor([0, 1])), **options)
    if options != checks.CPU:
        assert options["backends"][0] in checks.backends_of(program.report) or name in FALL_BACK
    refusals = 0
    for index in (3, -1, 4, -5, 16, 2):
        indices = torch.tensor([0, index])
        try:
            expected = module(x, indices) if name != "branch" else asserting(x, indices)
        except (IndexError, RuntimeError):
            refusals += 1
            with pytest.raises(offramp.Error, match=r"out of range|by zero|assertion"):
                program(x, indices)
        else:
            torch.testing.assert_close(program(x, indices), expected)
    assert refusals > 0 or name == "take_along_dim"


# TensorRT has no reducing scatters.
FALL_BACK = {"embedding_bag", "scatter_add", "scatter_reduce", "index_add"}


@checks.on_each_backend
@pytest.mark.parametrize("name", CALLS)
def test_as_pytorch(name, backend, full):
    if backend == "CUDA" and not (full or checks.HAS_GPU or name in QUICK):
        pytest.skip("the emulator compiles slowly, so this needs --full")
    checks.call_on(backend, compare, name)
