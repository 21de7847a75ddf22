"""The sizes of an export: their arithmetic, ranges and guards."""

import json

import numpy as np
import pytest
import torch
from torch.export import Dim

import offramp
from support import checks, command
from support.torch_archives import VARIES, Pair, arrays, check, numbered, run, save


def test_arithmetic_on_sizes(tmp_path):
    def arithmetic(x):
        n = x.shape[0]
        scaled = x * (n / 4) + n**-0.5
        numbers = (
            n,
            n**2 - 50,
            (3 - n) // 2,
            -n % 4,
            torch.sym_max(n, 7),
            torch.sym_ite(n > 6, n, n + 9),
        )
        return x.sum(), scaled, x[: n // 2], x[: torch.sym_int(n * 0.75)], *numbers

    check(tmp_path, arithmetic, *[(numbered(n),) for n in (6, 9, 4)], dynamic=(VARIES,))


def test_sizes_that_depend_on_data(tmp_path):
    def by_data(x, count, shift):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] * x.sum().item(), torch.ones(n + 1), x[shift.item() :], n * 2

    calls = [(numbered(5), torch.tensor(n), torch.tensor(n - 2)) for n in (3, 0, 5)]
    program = check(tmp_path, by_data, *calls, one_engine=False)
    with pytest.raises(offramp.Error, match=r"item is 6|is 6, but"):
        run(program, numbered(5), 6, 0)


def test_a_large_item_is_not_taken_for_a_size(tmp_path):
    calls = [(torch.tensor([1, 2]), torch.tensor(n)) for n in (3, -(2**45) - 1)]
    check(tmp_path, lambda x, n: x + (n.item() - 1), *calls, one_engine=False)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_a_difference_of_large_items_keeps_its_digits(tmp_path, dtype):
    call = numbered(3), torch.tensor(1_700_000_001, dtype=dtype)
    check(tmp_path, lambda x, time: x * (time.item() - 1.7e9), call, one_engine=False)


def test_an_integer_argument_that_varies(tmp_path):
    calls = [(numbered(6), n) for n in (3, 5)]
    check(tmp_path, lambda x, n: x[:n] + n, *calls, dynamic=(None, Dim.DYNAMIC), one_engine=False)


def test_ranges_and_derived_sizes(tmp_path):
    half = Dim("half", min=3, max=8)
    dynamic = {0: 2 * half}, {0: half + 1}
    path = save(tmp_path, lambda x, y: x[::2] + y[1:], numbered(8), numbered(5), dynamic=dynamic)
    program = offramp.compile(path, backends=["reference"])
    checks.assert_same(run(program, numbered(6), numbered(4)), [np.float32([-5, -2, 1])])
    for x, y in (7, 4), (8, 4), (4, 3), (18, 10):
        with pytest.raises(offramp.Error, match=r"the model (needs|takes)"):
            run(program, numbered(x), numbered(y))


def test_the_shapes_option_must_lie_within_the_export(tmp_path):
    path = save(tmp_path, lambda x: x + 1, numbered(2, 1), dynamic=({0: Dim("batch", max=8)},))
    assert offramp.compile(path, shapes={"x": ([4, 1],) * 3}).inputs[0].shape == (4, 1)
    with pytest.raises(offramp.OptionError, match=r"takes 1\.\.8 on axis 0"):
        offramp.compile(path, shapes={"x": ([1, 1], [2, 1], [9, 1])})
    with pytest.raises(offramp.OptionError, match=r"(?s)fixes axis 1.*at least 2"):
        offramp.compile(path, shapes={"x": ([1, 1], [2, 2], [4, 4])})


@pytest.mark.parametrize(("example", "expected"), [(20, (128, 1024)), (3000, (3000, 4096))])
def test_the_first_engine_covers_the_example(tmp_path, example, expected):
    path = save(tmp_path, lambda x: x + 1, numbered(example), dynamic=(VARIES,))
    offramp.compile(path, **checks.TENSORRT).save(tmp_path / "m.ofr")
    (region,) = json.loads(command.succeeds("inspect", tmp_path / "m.ofr", "--json").stdout)[
        "regions"
    ]
    (profile,) = region["profiles"]
    assert (*profile["opt"].values(), *profile["max"].values()) == expected


def test_guards_are_checked(tmp_path):
    def guarded(pair, *rest, z):
        sizes = pair.second.shape[0], rest[0].shape[0], z.shape[0]
        assert sizes[0] % 3 == 0
        assert sizes[1] != 7
        assert sizes[2] * 0.7 < sizes[1]
        return pair.second + sum(sizes)

    example = Pair(None, numbered(6)), numbered(5)
    dynamic = Pair(None, VARIES), (VARIES,), VARIES
    path = save(tmp_path, guarded, *example, kwargs={"z": numbered(4)}, dynamic=dynamic)
    program = offramp.compile(path, backends=["reference"])
    checks.assert_same(run(program, *map(numbered, (3, 8, 11))), arrays(numbered(3) + 22))
    for sizes in (4, 8, 2), (3, 7, 2), (3, 8, 12):
        with pytest.raises(offramp.Error, match="for the guard"):
            run(program, *map(numbered, sizes))


def test_a_dynamic_axis_that_squeeze_kept_cannot_be_one(tmp_path):
    program = offramp.compile(
        save(tmp_path, lambda x: x.squeeze() + 1, numbered(3, 1), dynamic=(VARIES,))
    )
    with pytest.raises(offramp.Error, match="at least 2"):
        run(program, numbered(1, 1))


def test_an_extent_that_a_scale_factor_rounds_short_is_refused():
    module = torch.nn.Upsample(scale_factor=0.7, mode="linear")
    program = offramp.compile(
        module, example_inputs=torch.ones(1, 1, 20), dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}]
    )
    x = torch.linspace(0, 1, 100)[None, None]
    torch.testing.assert_close(program(x), module(x))
    assert module(x[..., :90]).shape[2] == 62
    with pytest.raises(offramp.Error, match="just below a whole number"):
        program(x[..., :90])
