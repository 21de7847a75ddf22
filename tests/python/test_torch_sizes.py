"""The sizes of an export: their arithmetic, ranges and guards."""

import json

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import offramp
from support import checks, command
from support.torch_archives import VARIES, Pair, arrays, check, module_of, numbered, run, save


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


def branching(x):
    return x * 2 if x.shape[0] > 1 else x + 100


def from_module(function, *example, dynamic):
    return offramp.compile(module_of(function), example_inputs=example, dynamic_shapes=dynamic)


@pytest.mark.parametrize("size", [Dim("n", min=2), Dim("n", max=8), Dim.DYNAMIC])
def test_a_module_that_takes_other_steps_at_one_refuses_one(size):
    program = from_module(branching, numbered(3), dynamic=({0: size},))
    assert_close(program(numbered(2)), branching(numbered(2)))
    with pytest.raises(offramp.Error, match=r"at least 2|other steps"):
        program(numbered(1))


def test_a_module_that_takes_the_same_steps_admits_one_and_zero():
    def function(x):
        y = x[:, ::2].transpose(0, 1).contiguous()
        y[:, 0] = x.shape[0]
        return y[: x.shape[1]].reshape(-1) * torch.tensor(x.shape[0]), x[:, -1].relu_()

    program = from_module(function, numbered(3, 5, 2), dynamic=(VARIES,))
    assert_close(program(numbered(1, 5, 2)), function(numbered(1, 5, 2)))
    program = from_module(lambda x: x + 1, numbered(3), dynamic=({0: Dim("n")},))
    assert program(numbered(0)).shape == (0,)


def test_each_combination_of_small_sizes_is_proven_apart():
    def function(x):
        rows, columns = x.shape
        if rows == 0 or (rows == 1 and (columns == 1 or columns > 6)):
            return x.sum() + 100
        return x.sum()

    program = from_module(function, numbered(3, 4), dynamic=({0: Dim("rows"), 1: Dim.DYNAMIC},))
    for shape in (1, 4), (3, 1), (2, 7):
        assert_close(program(numbered(*shape)), function(numbered(*shape)))
    for shape in (1, 1), (1, 7), (0, 4):
        with pytest.raises(offramp.Error, match=r"for the guard|needs at least"):
            program(numbered(*shape))


def test_sizes_that_a_guard_ties_together_are_proven_together():
    def step(past, fresh, mask):
        return torch.cat([past, fresh]) * mask

    program = from_module(step, *map(numbered, (4, 3, 7)), dynamic=(VARIES,) * 3)
    for sizes in (5, 1, 6), (1, 1, 2):
        assert_close(program(*map(numbered, sizes)), step(*map(numbered, sizes)))


@pytest.mark.parametrize("is_file", [False, True])
def test_an_export_admits_one_only_if_the_shapes_include_it(is_file, tmp_path):
    source = torch.export.export(module_of(lambda x: -x), (numbered(3),), dynamic_shapes=(VARIES,))
    if is_file:
        torch.export.save(source, source := tmp_path / "m.pt2")
    program = offramp.compile(source)
    with pytest.raises(offramp.Error, match=r"(?s)at least 2.*shapes.*cannot prove"):
        program(numbered(1))
    program = offramp.compile(source, shapes={program.inputs[0].name: ([1], [3], [8])})
    assert_close(program(numbered(1)), -numbered(1))


def test_profiles_that_may_grow_include_one_too():
    exported = torch.export.export(
        module_of(lambda x: -x), (numbered(3),), dynamic_shapes=(VARIES,)
    )
    program = offramp.compile(exported, shapes={"x": ([1], [3], [8])}, grow_profiles=True)
    assert_close(program(numbered(1)), -numbered(1))


def test_a_program_that_admits_one_is_refitted_from_an_export():
    example, dynamic = (numbered(3, 4, 2),), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    old, new = (
        module_of(
            lambda self, x: x * self.w if x.shape[0] > 1 or x.shape[1] > 1 else x, w=torch.randn(2)
        )
        for _ in range(2)
    )
    program = offramp.compile(old, example_inputs=example, dynamic_shapes=dynamic, refittable=True)
    program.refit(torch.export.export(new, example, dynamic_shapes=dynamic))
    assert_close(program(numbered(1, 4, 2)), new(numbered(1, 4, 2)))


def test_a_guard_on_floats_is_checked(tmp_path):
    def function(x):
        return x * 2 if 2 < x.shape[0] ** 0.5 < 3 else x

    program = offramp.compile(save(tmp_path, function, numbered(6), dynamic=({0: Dim.AUTO},)))
    for size in 5, 8:
        assert_close(program(numbered(size)), function(numbered(size)))
    for size in 4, 9:
        with pytest.raises(offramp.Error, match=r"5\.\.8"):
            program(numbered(size))


def test_a_guard_that_cannot_be_checked_is_refused(tmp_path):
    def function(x):
        return x * 2 if x.shape[0] ** 0.5 < x.shape[1] else x

    path = save(tmp_path, function, numbered(6, 4), dynamic=({0: Dim.AUTO, 1: Dim.AUTO},))
    with pytest.raises(offramp.Error, match=r"a condition that Offramp cannot check.*\*\* 0\.5"):
        offramp.compile(path)


def test_a_guard_on_strides_holds_an_export_to_them_but_not_a_module():
    def function(x):
        return x.reshape(-1) * 2

    example, dynamic = numbered(3, 8)[:, :4].detach(), ({1: Dim.DYNAMIC},)
    program = from_module(function, example, dynamic=dynamic)
    assert_close(program(numbered(3, 5)), function(numbered(3, 5)))
    exported = torch.export.export(module_of(function), (example,), dynamic_shapes=dynamic)
    program = offramp.compile(exported)
    assert_close(program(example), function(example))
    with pytest.raises(offramp.Error, match="not laid out as the example"):
        program(numbered(3, 5))


def test_guards_outlast_loading_and_decomposing(tmp_path):
    @torch.library.custom_op("sizes::by_three", mutates_args=())
    def by_three(x: torch.Tensor) -> torch.Tensor:
        return x * (2 if len(x) % 3 else 3)

    def function(x):
        return by_three(x) if x.shape[0] % 2 == 0 else x

    by_three.register_fake(torch.empty_like)
    offramp.register_lowering("sizes::by_three", lambda x: x * (2 if x.shape[0] % 3 else 3))
    program = offramp.compile(
        torch.export.load(save(tmp_path, function, numbered(4), dynamic=(VARIES,)))
    )
    assert_close(program(numbered(8)), function(numbered(8)))
    for size in 5, 6:
        with pytest.raises(offramp.Error, match="for the guard"):
            program(numbered(size))


@pytest.mark.parametrize("pool", [torch.nn.MaxPool2d(3, 2, 1), torch.nn.AvgPool2d(3, 2)], ids=str)
def test_a_module_with_a_strided_pool_takes_images_of_any_size(pool):
    sizes = {axis: torch.export.Dim(f"size{axis}", min=8, max=64) for axis in (2, 3)}
    program = offramp.compile(
        pool, example_inputs=torch.randn(1, 2, 16, 20), dynamic_shapes=(sizes,)
    )
    for height, width in (16, 20), (9, 20), (16, 11), (13, 63):
        torch.testing.assert_close(program(x := torch.randn(1, 2, height, width)), pool(x))
