"""What a `.pt2` archive says besides its operators: trees, sizes, views, mutation and control."""

import collections
import copy
import json
import random
import re
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves, tree_map_only

import offramp
from offramp import _core
from support import checks, command, layer_evaluator

Pair = collections.namedtuple("Pair", "first second")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_torch_archives.Pair")

VARIES = {0: Dim.DYNAMIC}


def numbered(*shape):
    return torch.arange(float(np.prod(shape))).reshape(shape) - 3


def module_of(forward, **buffers):
    """`forward` is a method if there are buffers."""
    method = forward if buffers else staticmethod(forward)
    module = type("Model", (torch.nn.Module,), {"forward": method})()
    for name, tensor in buffers.items():
        module.register_buffer(name, tensor)
    return module


def fresh(tree):
    return tree_map_only(torch.Tensor, torch.clone, tree)


def to_array(x):
    if not torch.is_tensor(x):
        return np.asarray(x)
    if x.dtype == torch.bfloat16:
        return to_array(x.float()).astype(ml_dtypes.bfloat16)
    return x.numpy(force=True).copy()


def arrays(tree):
    leaves = [x for x in tree_leaves(tree) if x is not None and not isinstance(x, str)]
    return [to_array(x) for x in leaves]


def named(program, arguments):
    return dict(zip((port.name for port in program.inputs), arrays(arguments), strict=True))


def run(program, *arguments):
    return program.run(named(program, arguments))


@pytest.fixture
def save(tmp_path):
    def save(model, *example, kwargs=None, dynamic=None, functional=False):
        module = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else module_of(model)
        program = torch.export.export(module, fresh(example), kwargs, dynamic_shapes=dynamic)
        path = tmp_path / "model.pt2"
        torch.export.save(program.run_decompositions({}) if functional else program, path)
        return path

    return save


@pytest.fixture
def check(save):
    """Exports with the first call. With `one_engine`, TensorRT must take and build all of it."""

    def check(model, *calls, one_engine=True, **how):
        path = save(model, *calls[0], **how)
        programs = [offramp.compile(path, backends=["reference"])]
        if one_engine:
            programs.append(offramp.compile(path, **checks.TENSORRT, require_full=True))
            checks.assert_one_engine(programs[1])
        elif checks.HAS_GPU:
            programs.append(offramp.compile(path, **checks.TENSORRT))
        text = _core.optimized_text(path, "{}")
        for call in calls:
            with torch.no_grad():
                expected = arrays(model(*fresh(call)))
            for program in programs:
                checks.assert_same(run(program, *call), expected)
            if one_engine and "state:" not in text:
                checks.assert_same(layer_evaluator.evaluate(text, arrays(call)), expected)
        return programs[-1]

    return check


def test_views_with_dynamic_sizes(check):
    def views(x):
        n = x.shape[0]
        return (
            *(x.view(n, -1), x.reshape(-1, 2, 3), x.flatten(0, 1), x.unflatten(-1, (2, -1))),
            *(x.permute(2, 0, -2), x.mT, x[0].t(), x.movedim((0, 1), (-1, 0)), x.swapaxes(0, 2)),
            *(x[:, :1].expand(2, -1, 3, -1), x[:, None, :1].squeeze((1, 2)), x[-1], x[-1, 2, -2]),
            *(x[-1:], x[:, 1:-1], x[..., -100:100:4], x[:, 3:1].sum(1), x.narrow(-1, -4, 3)),
            *(*x.split(3, 1), *x.split([1, 5], -1), *x.chunk(4, 2), *x.unbind(1)),
            *(*x.tensor_split(3, 1), x.diagonal(-1, 2, 1), x.unfold(2, 3, 2), x.to(torch.int32)),
            x.select_scatter(x[:, 0] * 2, 1, -1),
            x.slice_scatter(-x[..., :3], 2, 1, None, 2),
            x.diagonal_scatter(x[..., 0], 1, 1, 2),
        )

    check(views, *[(numbered(n, 4, 6),) for n in (3, 1, 5)], dynamic=(VARIES,))


def test_writes_through_views(check):
    def writes(x):
        y = x.clone()
        early, row = y[:, 1:].transpose(0, 2), y[0]
        y[:, 1:3][..., 2:].fill_(7)
        y.view(-1)[1::5] += 100
        y.permute(2, 0, 1)[-1].mul_(-2)
        y.diagonal(1, 1, 2).zero_()
        y.split(3, 1)[1].copy_(x[0, 0])
        y.unfold(2, 3, 2)[:, :, 1].sub_(1)
        y[:, :1].expand(-1, 3, -1)[:, 1].add_(0.5)
        torch.add(x[:, 0], 1, out=y[:, 2])
        y.detach().unsqueeze_(0).clamp_(max=90)
        return y, early, row

    check(writes, *[(numbered(n, 4, 6),) for n in (3, 1, 5)], dynamic=(VARIES,))


def test_only_what_shares_memory_in_pytorch_shares_writes(check):
    def writes(x):
        results = []
        for derive in (
            *(lambda y: y.reshape(-1), lambda y: y.t().reshape(-1), lambda y: y[:, 1:].flatten()),
            *(lambda y: y[:, ::2].reshape(-1), lambda y: y[:, ::2].ravel(), lambda y: y.clone()),
            *(lambda y: y.contiguous(), lambda y: y.t().contiguous(), lambda y: y.float()),
            *(lambda y: y.to(torch.float32, copy=True), lambda y: y.int(), torch.t_copy),
            lambda y: y.t().as_strided((2, 2), (5, 1), 1),
            lambda y: y[1:].as_strided((2, 2), (1, 2)),
            lambda y: y[1:].resize_(3, 2),
        ):
            y = x * 2
            derived = derive(y)
            derived += 1
            results += [y, derived]
        return results

    check(writes, (numbered(3, 4),), one_engine=False)


def random_view(x, generator):
    one, other = (generator.randrange(x.dim()) for _ in range(2))
    extent = x.shape[one]
    start = generator.randrange(extent)
    view = generator.choice(
        [
            lambda: x.transpose(one, other),
            lambda: x.select(one, start - extent),
            lambda: x.movedim(one, 0)[start :: generator.randint(1, 3)],
            lambda: x.flatten(min(one, other), max(one, other)),
            lambda: x.reshape(extent, -1),
            lambda: x.diagonal(0, one, other) if one != other else x.ravel(),
            lambda: x.chunk(2, one)[-1],
            lambda: x.unfold(one, start + 1, 1).select(one, (extent - start) // 2),
            lambda: x.expand(2, *x.shape)[1],
            lambda: x.as_strided((2,), (1,), 0) if x.numel() > 1 else x,
            lambda: x.contiguous(),
            lambda: x * 2,
        ]
    )()
    return torch.atleast_1d(view.squeeze())


def test_random_writes_through_random_views(check, full):
    def writes(x):
        generator = random.Random(seed)
        tensors = [x.clone()]
        for step in range(40):
            tensors.append(random_view(generator.choice(tensors), generator))
            generator.choice(tensors).add_(step)
        return tensors

    for seed in range(100 if full else 3):  # noqa: B007
        check(writes, (numbered(3, 4, 5),), one_engine=False)


def test_out_variants(check):
    def variants(x):
        values, indices = torch.empty(0), torch.empty(3, dtype=torch.int64)
        torch.max(x, 1, out=(values, indices))
        mask = x > 0
        mask &= x < 5
        return values, indices, mask, x.clone().lt_(2)

    check(variants, (numbered(3, 4),), one_engine=False)


def test_a_tensor_start_stays_in_the_engine(check):
    def window(x, start, row):
        torch._check(start.item() >= 0)
        y = x.clone()
        y.narrow(1, start, 2).neg_()
        return y, x.narrow(1, start, 3), x[row.item()]

    check(window, *[(numbered(4, 6), torch.tensor(n), torch.tensor(n - 2)) for n in (1, 3, 0)])


def test_arithmetic_on_sizes(check):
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

    check(arithmetic, *[(numbered(n),) for n in (6, 9, 4)], dynamic=(VARIES,))


def test_sizes_that_depend_on_data(check):
    def by_data(x, count, shift):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] * x.sum().item(), torch.ones(n + 1), x[shift.item() :], n * 2

    calls = [(numbered(5), torch.tensor(n), torch.tensor(n - 2)) for n in (3, 0, 5)]
    program = check(by_data, *calls, one_engine=False)
    with pytest.raises(offramp.Error, match=r"item is 6|is 6, but"):
        run(program, numbered(5), 6, 0)


def test_a_large_item_is_not_taken_for_a_size(check):
    calls = [(torch.tensor([1, 2]), torch.tensor(n)) for n in (3, -(2**45) - 1)]
    check(lambda x, n: x + (n.item() - 1), *calls, one_engine=False)


def test_an_integer_argument_that_varies(check):
    calls = [(numbered(6), n) for n in (3, 5)]
    check(lambda x, n: x[:n] + n, *calls, dynamic=(None, Dim.DYNAMIC), one_engine=False)


def test_ranges_and_derived_sizes(save):
    half = Dim("half", min=3, max=8)
    dynamic = {0: 2 * half}, {0: half + 1}
    path = save(lambda x, y: x[::2] + y[1:], numbered(8), numbered(5), dynamic=dynamic)
    program = offramp.compile(path, backends=["reference"])
    checks.assert_same(run(program, numbered(6), numbered(4)), [np.float32([-5, -2, 1])])
    for x, y in (7, 4), (8, 4), (4, 3), (18, 10):
        with pytest.raises(offramp.Error, match=r"the model (needs|takes)"):
            run(program, numbered(x), numbered(y))


def test_the_shapes_option_must_lie_within_the_export(save):
    path = save(lambda x: x + 1, numbered(2, 1), dynamic=({0: Dim("batch", max=8)},))
    assert offramp.compile(path, shapes={"x": ([4, 1],) * 3}).inputs[0].shape == (4, 1)
    with pytest.raises(offramp.OptionError, match=r"takes 1\.\.8 on axis 0"):
        offramp.compile(path, shapes={"x": ([1, 1], [2, 1], [9, 1])})
    with pytest.raises(offramp.OptionError, match=r"(?s)fixes axis 1.*at least 2"):
        offramp.compile(path, shapes={"x": ([1, 1], [2, 2], [4, 4])})


def test_guards_are_checked(save):
    def guarded(pair, *rest, z):
        sizes = pair.second.shape[0], rest[0].shape[0], z.shape[0]
        assert sizes[0] % 3 == 0
        assert sizes[1] != 7
        assert sizes[2] * 0.7 < sizes[1]
        return pair.second + sum(sizes)

    example = Pair(None, numbered(6)), numbered(5)
    dynamic = Pair(None, VARIES), (VARIES,), VARIES
    path = save(guarded, *example, kwargs={"z": numbered(4)}, dynamic=dynamic)
    program = offramp.compile(path, backends=["reference"])
    checks.assert_same(run(program, *map(numbered, (3, 8, 11))), arrays(numbered(3) + 22))
    for sizes in (4, 8, 2), (3, 7, 2), (3, 8, 12):
        with pytest.raises(offramp.Error, match="for the guard"):
            run(program, *map(numbered, sizes))


def test_a_dynamic_axis_that_squeeze_kept_cannot_be_one(save):
    program = offramp.compile(save(lambda x: x.squeeze() + 1, numbered(3, 1), dynamic=(VARIES,)))
    with pytest.raises(offramp.Error, match="at least 2"):
        run(program, numbered(1, 1))


def test_ports_are_named_after_the_arguments_and_results(save):
    def nested(x, items, scale, *rest, flag, mask):
        y = x * scale + items[1]["key"] + rest[0] + (mask if flag else 0)
        return {"sum": y, "pair": Pair(None, [items[0].second, "text"]), "count": 3}

    x = numbered(2)
    example = x, [Pair(x + 1, x + 2), {"key": x + 3}], 0.5, x + 4
    kwargs = {"mask": x + 5, "flag": True}
    program = offramp.compile(save(nested, *example, kwargs=kwargs))
    names = ["x", "items.0.first", "items.0.second", "items.1.key", "rest_0", "mask"]
    assert [port.name for port in program.inputs] == names
    outputs = run(program, *[x + offset for offset in range(6)])
    assert list(outputs) == ["sum", "pair.second.0", "count"]
    checks.assert_same(outputs, arrays(nested(*example, **kwargs)))


def test_an_input_as_an_output(check):
    program = check(lambda x: (x, x.T), (numbered(2, 3),))
    x = numbered(2, 3).numpy()
    outputs = program.run({"x": x})
    assert list(outputs) == ["output_0", "output_1"]
    assert not any(np.shares_memory(x, y) for y in outputs.values())


def test_duplicate_outputs(check):
    def thrice(x):
        y = x + 1
        return y, y.float(), y.clone()

    check(thrice, (numbered(2, 3),))


def test_an_unused_input(check):
    program = check(lambda x: x[0][1] + 1, ([[numbered(2), numbered(3)]],))
    assert [port.name for port in program.outputs] == ["output"]


@pytest.mark.parametrize("functional", [False, True])
def test_a_changed_buffer_is_a_state(check, tmp_path, functional):
    def accumulate(self, x):
        self.total += x
        return self.total.clone()

    model = module_of(accumulate, total=torch.zeros(2))
    check(model, *[(torch.ones(2),)] * 3, functional=functional).save(tmp_path / "saved.ofr")
    context = offramp.load(tmp_path / "saved.ofr").context()
    ones = {"x": np.ones(2, np.float32)}
    assert [context.run(ones)["output"][0] for _ in range(3)] == [1, 2, 3]
    context.reset()
    assert context.run(ones)["output"][0] == 1


def test_buffers_that_share_a_storage_share_writes(check):
    def shift(self, x):
        self.column.add_(x)
        self.count += 1
        return self.whole * 1, self.row * self.count

    whole = numbered(3, 4)
    buffers = {"whole": whole, "column": whole[:, 1], "row": whole[2], "count": torch.tensor(0)}
    check(module_of(shift, **buffers), *[(numbered(3) * n,) for n in range(1, 4)])


@pytest.mark.parametrize("functional", [False, True])
def test_a_changed_input_is_a_further_output(save, functional):
    def double(x):
        x[1:].mul_(2)
        return x + 1

    program = offramp.compile(save(double, numbered(3), functional=functional))
    x = numbered(3)
    outputs = run(program, x)
    assert list(outputs) == ["output", "mutated.x"]
    checks.assert_same(outputs, arrays([double(x), x]))


def test_weights_with_strides_offsets_and_ties(check):
    def weights(self, x):
        return [x + weight.sum(0) for weight in self.buffers()], self.tied + 1, self.turned + 1

    whole = numbered(6, 3)
    model = module_of(
        weights,
        whole=whole,
        tied=whole,
        tail=whole[4:],
        turned=whole[1::2].t(),
        repeated=numbered(1, 3).expand(5, 3),
        empty=torch.zeros(0, 3),
        narrow=numbered(4, 3).to(torch.bfloat16)[1:],
    )
    check(model, (numbered(3),), one_engine=False)


def test_control_flow(check):
    def control(x, limit):
        y = x * 2
        chosen = torch.cond(
            x.sum() > 0, lambda a: a + y, lambda a: a.clone().mul_(x.shape[0]), (x,)
        )
        start = torch.tensor(0), chosen
        return while_loop(lambda i, _: i < limit, lambda i, a: (i + 1, a * 2 - y), start)

    calls = [(numbered(n), torch.tensor(limit)) for n, limit in ((4, 2), (9, 3), (8, 0))]
    check(control, *calls, dynamic=(VARIES, None))


def test_scan_and_map(check):
    def rows(x, y):
        summed = scan(lambda total, row: (total + row, total * y), torch.zeros(3), x)
        return summed, map_rows(lambda row, other: row * other, x, y)

    check(rows, (numbered(4, 3), numbered(3)))


def test_with_blocks(check):
    def blocks(x):
        y = x.clone()
        with torch.no_grad():
            y[0] += 1
        with torch.autocast("cpu", dtype=torch.bfloat16):
            product = y @ x
            with torch.autocast("cpu", enabled=False):
                exact = y @ x
        return y, product, exact

    check(blocks, (numbered(3, 3) / 7,), one_engine=False)


def test_an_lstms_last_state_has_the_shape_that_running_gives(check):
    class Last(torch.nn.LSTM):
        def forward(self, x):
            _, (hidden, _) = super().forward(x)
            return hidden[-1] * 2

    check(Last(3, 4), (numbered(5, 2, 3) / 9,), one_engine=False)


@torch.library.custom_op("test_torch_archives::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x += 1


@pytest.mark.parametrize("functional", [False, True])
def test_an_unknown_operator_that_works_in_place_is_named(save, functional):
    path = save(lambda x: increment(x) or x * 2, numbered(2), functional=functional)
    with pytest.raises(offramp.Error, match=r"unsupported operator.*archives\.increment"):
        _core.explain(path, "{}")


def test_the_report_names_modules_and_lines(save):
    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * 3

    model = torch.nn.Sequential(collections.OrderedDict(block=torch.nn.Sequential(Scale())))
    (node,) = offramp.explain(save(model, numbered(2))).to_dict()["nodes"]
    assert "block.0" in str(node)
    assert f"test_torch_archives.py:{Scale.forward.__code__.co_firstlineno + 1}" in str(node)


def test_the_native_binary_runs_an_archive(save, tmp_path):
    path = save(lambda x: x.t() + 1, numbered(2, 3))
    np.save(tmp_path / "x.npy", numbered(2, 3).numpy())
    arguments = "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npz"
    command.succeeds("run", path, *arguments, program=command.NATIVE)
    checks.assert_same(dict(np.load(tmp_path / "y.npz")), arrays(numbered(2, 3).t() + 1))


def entries_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return path


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    def forward(self, x):
        self.seen[1:].add_(1)
        y = (x.view(-1, 2, 2)[:, 1] * self.scale.t()[0]).as_strided((2,), (1,))
        return {"y": torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,)), "z": x.chunk(2, 1)}

    model = module_of(forward, scale=numbered(2, 3), seen=torch.zeros(3))
    path = tmp_path_factory.mktemp("sample") / "model.pt2"
    program = torch.export.export(model, (numbered(3, 4),), dynamic_shapes=(VARIES,))
    torch.export.save(program, path)
    return path


@pytest.mark.parametrize(
    ("entry", "old", "new", "message"),
    [
        ("model.json", '"major": 8', '"major": 9', "version 9 of the export schema"),
        ("model.json", '"nodes"', '"knots"', "it is damaged"),
        ("model.json", r"aten\.(sin|mul)\.", r"own.\1.", r'"own\.mul\..*"own\.sin\.'),
        ("model.json", r"aten\.gt\.", "aten.add.", "but the archive records bool"),
        ("model.json", '"name": "dim"', '"name": "axis"', '"axis" is not supported'),
        ("model.json", r"aten\.chunk\.", "aten.alias.", '"chunks" is not supported'),
        ("weights_config.json", '"as_int": 2', '"as_int": 9', "its file holds 6"),
        ("weights_config.json", '"dtype": 7', '"dtype": 10', "a complex dtype"),
        ("weights_config.json", "weight_0", "other", "has no entry"),
        ("weight_0", "(?s).+", "", "its file is empty"),
        ("byteorder", "little", "big", "not little-endian"),
    ],
)
def test_an_archive_that_is_wrong_is_refused(sample, tmp_path, entry, old, new, message):
    entries = entries_of(sample)
    (name,) = [name for name in entries if name.endswith(entry)]
    entries[name] = re.sub(old.encode(), new.encode(), entries[name])
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(rewritten(tmp_path / "wrong.pt2", entries))


def test_a_damaged_zip_is_refused(sample, tmp_path):
    whole = sample.read_bytes()
    weight = numbered(2, 3).numpy().tobytes()
    for contents, message in (
        (whole[:-200], "cut short"),
        (whole.replace(weight, weight[::-1]), "CRC"),
    ):
        (tmp_path / "damaged.pt2").write_bytes(contents)
        with pytest.raises(offramp.Error, match=message):
            offramp.explain(tmp_path / "damaged.pt2")


def test_pickles_are_refused_by_name(save, tmp_path):
    torch.save({"weight": numbered(2)}, tmp_path / "checkpoint.pt")
    with pytest.raises(offramp.Error, match="pickled checkpoint"):
        offramp.explain(tmp_path / "checkpoint.pt")
    model = module_of(lambda self, x: x + self.twin, twin=TwoTensor(numbered(2), numbered(2)))
    with pytest.raises(offramp.Error, match='"twin" is pickled'):
        offramp.explain(save(model, numbered(2)))


def test_random_damage_gives_an_error_or_a_graph(sample, tmp_path, full):
    def places(tree):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            if key not in ("metadata", "requires_grad", "device"):
                yield tree, key
                if isinstance(tree[key], dict | list):
                    yield from places(tree[key])

    entries = entries_of(sample)
    documents = [name for name in entries if name.endswith(("model.json", "weights_config.json"))]
    refused = 0
    for seed in range(20_000 if full else 300):
        choose = random.Random(seed).choice
        name = choose(documents)
        document = json.loads(entries[name])
        spots = list(places(document))
        tree, key = choose(spots)
        alike = [other[at] for other, at in spots if type(other[at]) is type(tree[key])]
        odd = choose([None, [], {}, "", -1, 0, 2**31, 2**63 - 1, -(2**63), 0.5])
        tree[key] = copy.deepcopy(choose([choose(alike), odd]))
        path = rewritten(tmp_path / "damaged.pt2", entries | {name: json.dumps(document)})
        try:
            assert "output" in _core.optimized_text(path, "{}")
        except offramp.Error:
            refused += 1
    assert refused > 100
