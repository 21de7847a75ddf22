"""Attention that reads only the live keys of a paged or a static cache, against PyTorch.

With no GPU, the kernels for tensor cores are only compiled, and the plain one is emulated.
"""

import copy
import dataclasses
import re
import tempfile
from pathlib import Path

import pytest
import torch

import offramp
from support import cached_decoders, checks, program_files

PAGE = 64
NAMES = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float8_e4m3fn: "float8_e4m3fn",
}


@dataclasses.dataclass(frozen=True)
class Layer:
    """It turns its queries and keys, writes keys and values to a cache, and attends to that."""

    layout: str = "pages"  # Or the axes of a static cache.
    dtype: torch.dtype = torch.float16
    heads: int = 4
    key_heads: int = 2
    depth: int = 16
    fp8: bool = False
    window: int = 1 << 30
    softcap: float = 0
    sinks: bool = False
    masks: bool = False
    norms: bool = False  # Of each head of the queries and keys.

    @property
    def stored(self):
        return torch.float8_e4m3fn if self.fp8 else self.dtype


LAYERS = {
    "pages": Layer(dtype=torch.bfloat16, heads=8, depth=64, norms=True),
    "pages in fp32": Layer(dtype=torch.float32, depth=20, window=100, sinks=True),
    "pages with all options": Layer(depth=24, window=90, softcap=3, sinks=True, masks=True),
    "pages in fp8": Layer(dtype=torch.bfloat16, heads=3, key_heads=1, depth=48, fp8=True),
    "static": Layer("batch heads keys", window=150, sinks=True, norms=True),
    "static by token": Layer("batch keys heads", torch.bfloat16, masks=True),
}
WIDE_LAYERS = {
    "deep": Layer(dtype=torch.bfloat16, depth=256),
    "deep in fp8": Layer(depth=256, fp8=True, window=300),
    "usual": Layer(dtype=torch.bfloat16, heads=32, key_heads=8, depth=128),
    "usual in fp8": Layer(heads=32, key_heads=8, depth=128, fp8=True),
    "one key head": Layer(heads=21, key_heads=1, depth=80),
    "no groups": Layer(heads=3, key_heads=3, depth=96),
    "static and deep": Layer("batch heads keys", heads=6, depth=160),
    "static in fp32": Layer("batch heads keys", torch.float32, depth=256),
}

# For each sequence, its new tokens and its length with them.
PAGED_STEPS = [[(1, 131), (1, 1), (1, 64)], [(1, 70), (19, 140), (2, 66), (5, 5)]]
STATIC_STEPS = [[(1, 190), (1, 1)], [(3, 66), (3, 200)], [(18, 18), (18, 170)]]
LONG_STEPS = [
    [(1, 2001)],
    [(1, 9000), (1, 3), (1, 700)],
    [(1, 20 * sequence + 1) for sequence in range(70)],
    [(1, 17)] * 260,
    [(2, 500), (2, 129)],
    [(300, 300), (300, 1000)],
]
LONG_MIXED_STEP = [(1, 900), (200, 1100), (1, 64), (3, 130), (64, 64), (1, 1)]


def graph_of(layer, capacity):
    real, stored = NAMES[layer.dtype], NAMES[layer.stored]
    heads, key_heads, depth = layer.heads, layer.key_heads, layer.depth
    is_paged = layer.layout == "pages"
    rows = "tokens" if is_paged else "batch, tokens"
    zeros, ones = ("0", "1") if is_paged else ("0, 0", "1, 1")
    keys = "max_pages * 64" if is_paged else capacity
    lines = [f"size {size} in 1..4096" for size in ["tokens", "batch", "max_pages", "pages"]]

    def given(name, dtype, shape):
        lines.append(f'%{name} = input "{name}" : {dtype}[{shape}]')

    given("x", real, f"{rows}, {heads + 2 * key_heads}, {depth}")
    given("cos", real, f"{rows}, 1, {depth // 2}")
    given("sin", real, f"{rows}, 1, {depth // 2}")
    given("ranges", "int32", f"{rows}, 2")
    extras = ["%ranges"]
    if layer.norms:
        given("gain", real, f"{ones}, 1, {depth}")
    if layer.sinks:
        given("sinks", "float32", heads)
        extras.append("%sinks")
    if layer.masks:
        given("shown", "bool", f"tokens, 1, {keys}" if is_paged else f"batch, 1, tokens, {keys}")
        given("bias", real, f"1, {heads}, {keys}" if is_paged else f"1, {heads}, 1, {keys}")
        extras += ["%shown", "%bias"]
    for name, start, count in (
        ("q", 0, heads),
        ("k", heads, key_heads),
        ("v", heads + key_heads, key_heads),
    ):
        lines.append(
            f"%{name} = slice{{starts=[{zeros}, {start}, 0], shape=[{rows}, {count}, {depth}],"
            f" steps=[{ones}, 1, 1]}}(%x)"
        )
    for name in "qk":
        if layer.norms:
            axis = rows.count(",") + 2
            lines.append(f"%normed_{name} = rms_norm{{axes=[{axis}], epsilon=0}}(%{name}, %gain)")
        source = f"%normed_{name}" if layer.norms else f"%{name}"
        lines.append(f"%turned_{name} = rotary_embedding({source}, %cos, %sin)")
    fields = f"scale={depth**-0.5}, softcap={layer.softcap}, has_sinks={str(layer.sinks).lower()}"
    if is_paged:
        shape = f"pages, 2, {key_heads}, {PAGE}, {depth}"
        given("cache", stored, shape)
        given("rows", "int64", f"tokens, {2 * key_heads}, 1")
        given("table", "int32", "batch, max_pages")
        given("starts", "int32", "batch + 1")
        lines += [
            "%both = concat{axis=1}(%turned_k, %v)",
            f"%new = cast{{to={stored}}}(%both)" if layer.fp8 else "",
            f"%flat = reshape{{shape=[pages * {2 * key_heads * PAGE}, {depth}]}}(%cache)",
            f"%written = scatter_nd(%flat, %rows, {'%new' if layer.fp8 else '%both'})",
            f"%next = reshape{{shape=[{shape}]}}(%written)",
            f"%y = paged_attention{{{fields}}}"
            f"(%turned_q, %next, %table, %starts, {', '.join(extras)})",
            'output "y" = %y output "cache.next" = %next',
        ]
    else:
        by_token = layer.layout == "batch keys heads"
        axes = f"{capacity}, {key_heads}" if by_token else f"{key_heads}, {capacity}"
        given("rows", "int64", "batch, tokens, 2" if by_token else f"batch, tokens, {key_heads}, 3")
        swap = "transpose{order=[0, 2, 1, 3]}"
        for name, new in ("keys", "%turned_k"), ("values", "%v"):
            given(name, stored, f"batch, {axes}, {depth}")
            lines.append(f"%next_{name} = scatter_nd(%{name}, %rows, {new})")
            lines.append(f"%read_{name} = {swap}(%next_{name})" if by_token else "")
        read = "%read_keys, %read_values" if by_token else "%next_keys, %next_values"
        lines += [
            f"%query = {swap}(%turned_q)",
            f"%heads = attention{{{fields}, has_ranges=true}}(%query, {read}, {', '.join(extras)})",
            f"%y = {swap}(%heads)",
            'output "y" = %y output "keys.next" = %next_keys output "values.next" = %next_values',
        ]
    return "opset 1 graph {\n" + "\n".join(lines) + "\n}"


def program_of(layer, capacity, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.ofr")
        program_files.write_graph(path, graph_of(layer, capacity), options)
        return offramp.load(path)


def turned(x, cos, sin):
    first, second = x.double().chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def attended(layer, query, keys, values, ranges, given, shown):
    """One sequence's result. Its operands are [tokens or keys, heads, depth]."""
    keys, values = (
        x.double().nan_to_num().repeat_interleave(layer.heads // layer.key_heads, 1)
        for x in (keys, values)
    )
    scores = torch.einsum("thd,khd->thk", query, keys) * layer.depth**-0.5
    if layer.softcap:
        scores = (scores / layer.softcap).tanh() * layer.softcap
    places = torch.arange(len(keys))
    seen = (ranges[:, :1] <= places) & (places < ranges[:, 1:])
    if layer.masks:
        scores = scores + given["bias"].reshape(layer.heads, -1)[:, : len(keys)]
        seen &= shown[:, : len(keys)]
    sinks = given["sinks"] if layer.sinks else torch.full([layer.heads], -1e300, dtype=float)
    scores = scores.masked_fill(~seen[:, None], -torch.inf)
    weights = torch.cat([scores, sinks[:, None].expand(len(query), -1, 1)], -1).softmax(-1)
    return torch.einsum("thk,khd->thd", weights[..., :-1], values)


def step_of(layer, step, capacity):
    """The inputs, and the outputs that they must give. All that is not live is NaN."""
    torch.manual_seed(0)
    counts, lengths = zip(*step, strict=True)
    batch, tokens, key_heads, depth = len(step), sum(counts), layer.key_heads, layer.depth
    is_paged = layer.layout == "pages"
    max_pages = -(-max(lengths) // PAGE) + 1
    capacity = max_pages * PAGE if is_paged else capacity
    positions = torch.cat([torch.arange(length - count, length) for count, length in step])
    owners = torch.arange(batch).repeat_interleave(torch.tensor(counts))
    angles = torch.randn(tokens, 1, depth // 2)
    given = {
        "x": torch.randn(tokens, layer.heads + 2 * key_heads, depth).to(layer.dtype),
        "cos": angles.cos().to(layer.dtype),
        "sin": angles.sin().to(layer.dtype),
        "ranges": torch.stack([positions + 1 - layer.window, positions + 1], -1).int(),
    }
    shown = torch.rand(tokens, capacity) < 0.8
    others = {"sinks": 2 * torch.randn(layer.heads)} if layer.sinks else {}
    if layer.masks:
        bias = torch.randn(1, layer.heads, capacity).to(layer.dtype)
        others["bias"] = bias if is_paged else bias[:, :, None]
        others["shown"] = shown[:, None] if is_paged else shown.view(batch, 1, -1, capacity)

    query, key, value = given["x"].split([layer.heads, key_heads, key_heads], 1)
    if layer.norms:
        gain = (0.5 + torch.rand(depth)).to(layer.dtype)
        others["gain"] = gain[None, None] if is_paged else gain[None, None, None]
        query, key = (torch.rms_norm(x.double(), [depth], gain.double(), 0) for x in (query, key))
    query, key = (turned(x, given["cos"], given["sin"]) for x in (query, key))
    pages = [-(-length // PAGE) for length in lengths]
    firsts = [0, *torch.tensor(pages).cumsum(0).tolist()]
    old = torch.full([firsts[-1] * PAGE, 2, key_heads, depth], torch.nan)
    for first, (count, length) in zip(firsts, step, strict=False):
        old[first * PAGE :][max(length - count + 1 - layer.window, 0) : length - count].normal_()
    old = old.to(layer.stored).float()
    new = old.clone()
    slots = torch.tensor(firsts)[owners] * PAGE + positions
    new[slots] = torch.stack([key, value], 1).to(layer.dtype).to(layer.stored).float()
    histories = [
        slice(first * PAGE, first * PAGE + n) for first, n in zip(firsts, lengths, strict=False)
    ]
    y = torch.cat(
        [
            attended(
                layer, query[own], *new[kept].unbind(1), given["ranges"][own], others, shown[own]
            )
            for own, kept in zip(owners == torch.arange(batch)[:, None], histories, strict=True)
        ]
    )

    if is_paged:
        order = torch.randperm(firsts[-1])
        table = torch.full([batch, max_pages], -7)
        for sequence, own in enumerate(order.split(pages)):
            table[sequence, : len(own)] = own
        rows = order[slots // PAGE, None] * 2 * key_heads + torch.arange(2 * key_heads)
        before, after = (
            x.view(-1, PAGE, 2, key_heads, depth).permute(0, 2, 3, 1, 4)[order.argsort()]
            for x in (old, new)
        )
        given |= {
            "cache": before.to(layer.stored),
            "rows": (rows * PAGE + positions[:, None] % PAGE)[..., None],
            "table": table.int(),
            "starts": torch.tensor([0, *counts]).cumsum(0).int(),
        }
        return given | others, {"y": y, "cache.next": after}

    def static(x, part):
        cache = torch.full([batch, capacity, key_heads, depth], torch.nan)
        for item, kept in zip(cache, histories, strict=True):
            item[: kept.stop - kept.start] = x[kept, part]
        return cache if layer.layout == "batch keys heads" else cache.transpose(1, 2)

    if layer.layout == "batch keys heads":
        given["rows"] = torch.stack([owners, positions], -1)
    else:
        places = owners[:, None], torch.arange(key_heads), positions[:, None]
        given["rows"] = torch.stack(torch.broadcast_tensors(*places), -1)
    given = {name: x.unflatten(0, (batch, -1)) for name, x in given.items()}
    given |= {"keys": static(old, 0).to(layer.stored), "values": static(old, 1).to(layer.stored)}
    y = y.unflatten(0, (batch, -1))
    return given | others, {"y": y, "keys.next": static(new, 0), "values.next": static(new, 1)}


def check_steps(options, layer, steps):
    capacity = max(length for step in steps for _, length in step) + 10
    program = program_of(layer, capacity, **options)
    attending = [node for node in program.report.to_dict()["nodes"] if "attention" in node["op"]]
    assert [node["backend"] for node in attending] == options["backends"]
    for step in steps:
        given, expected = step_of(layer, step, capacity)
        outputs = program.run({name: x.contiguous() for name, x in given.items()})
        for name, theirs in expected.items():
            # A key may round either way, since a kernel need not round it to 16 bits first.
            dtype = layer.dtype if name == "y" and not layer.fp8 else layer.stored
            step_size = max(torch.finfo(dtype).eps, 1e-6)
            torch.testing.assert_close(
                outputs[name].cpu().double(),
                theirs.double(),
                atol=step_size / 2 if layer.fp8 else 3 * step_size,
                rtol=step_size,
                equal_nan=name != "y",
                msg=lambda text, name=name, step=step: f"{name} after {step[:6]}: {text}",
            )


def steps_for(layer):
    return PAGED_STEPS if layer.layout == "pages" else STATIC_STEPS


@pytest.mark.parametrize("backend", ["CPU", "CUDA"])
@pytest.mark.parametrize("name", LAYERS)
def test_steps_match_pytorch(name, backend):
    checks.call_on(backend, check_steps, LAYERS[name], steps_for(LAYERS[name]))


@pytest.mark.parametrize("name", [name for name in LAYERS if "pages" in name])
def test_the_reference_matches_pytorch(name):
    check_steps({"backends": ["reference"]}, LAYERS[name], PAGED_STEPS)


def test_heads_too_deep_for_a_kernel_are_decomposed():
    layer = Layer(dtype=torch.float32, heads=2, key_heads=1, depth=258, sinks=True, masks=True)
    checks.call_on("CUDA", check_steps, layer, [[(1, 70), (2, 2)]])


@checks.needs_gpu
@pytest.mark.parametrize("name", LAYERS | WIDE_LAYERS)
def test_long_steps_match_pytorch(name):
    layer = (LAYERS | WIDE_LAYERS)[name]
    mixed = [LONG_MIXED_STEP] if layer.layout == "pages" else []
    steps = LONG_STEPS if layer.layout == "pages" else LONG_STEPS[:2] + LONG_STEPS[4:]
    check_steps(checks.CUDA, layer, steps + mixed)


def check_a_shared_page(options):
    layer = Layer()
    given, _ = step_of(layer, [(1, PAGE), (1, PAGE + 1)], 0)
    own, other = given["table"][:, 0].tolist()
    inputs = {name: x.contiguous() for name, x in given.items()}
    program = program_of(layer, 0, **options)
    # The second sequence has a copy of the first one's page as it is after the step.
    inputs["cache"][other] = program.run(inputs)["cache.next"][own]
    expected = program.run(inputs)["y"].clone()
    inputs["table"][1, 0] = own
    assert torch.equal(program.run(inputs)["y"], expected)


def test_a_sequence_sees_what_another_writes_in_the_same_step():
    checks.call_on("CUDA", check_a_shared_page)


def check_a_decoder(options, style):
    model = cached_decoders.Decoder(style).half()
    first = torch.ones(2, 1, dtype=int), torch.zeros(2, 1, dtype=int)
    program = offramp.compile(copy.deepcopy(model), example_inputs=first, **options)
    context = program.context()
    names = [port.name for port in program.inputs]
    for position in [0, 1, 2, 3, 300, 301]:
        step = torch.tensor([[position % 50], [7]]), torch.full([2, 1], position)
        with pytest.raises(offramp.Error, match="index"):
            context.run(dict(zip(names, (step[0] + 50, step[1] + 9), strict=True)))
        [ours] = context.run(dict(zip(names, step, strict=True))).values()
        torch.testing.assert_close(ours.cpu(), model(*step), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("style", ["index_copy", "tokens before heads"])
def test_layers_write_their_caches_and_a_failed_step_does_not(style):
    checks.call_on("CUDA", check_a_decoder, style)


def run_on_nonsense(options):
    layer = LAYERS["pages"]
    program = program_of(layer, 0, **options)
    for step in PAGED_STEPS:
        given, _ = step_of(layer, step, 0)
        for largest in 3, 200, 2**31 - 1:
            for name in "table", "starts", "ranges":
                given[name] = torch.randint_like(given[name], -largest - 1, largest)
            assert program.run(given)["y"].shape == (len(given["x"]), layer.heads, layer.depth)


@pytest.mark.parametrize("backend", ["CPU", "CUDA"])
def test_no_integers_make_it_fault(backend):
    checks.call_on(backend, run_on_nonsense)


@pytest.mark.parametrize(
    ("name", "target"), [("pages", "sm90"), ("pages in fp8", "sm80"), ("static by token", "sm89")]
)
def test_a_step_is_one_kernel(name, target, debug_log, capfd):
    program_of(LAYERS[name], 300, backends=["cuda"], target=target)
    steps = re.findall(r"a step does (.*) by one of: (.*)", capfd.readouterr().err)
    [(operators, variants)] = [step for step in steps if "fused_attention" in step[0]]
    assert "decoding and writing" in variants
    assert not any(
        re.search("overwrite|sub|mean", other) for other, _ in steps if other != operators
    )
