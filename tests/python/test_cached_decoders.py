"""A user's own decoder writes its cache in place, and attends to its live keys where they lie."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import offramp
from offramp._torch.split import SplitGraph
from support import cached_decoders, checks, models
from support.cached_decoders import LAYERS, STYLES, Decoder

COPYING = {"scatter_nd", "scatter_elements", "softmax"}


def operators_of(report):
    return [node["op"] for node in report.to_dict()["nodes"]]


def step(start, tokens):
    return torch.arange(2 * tokens).view(2, -1) + start, start + torch.arange(tokens).repeat(2, 1)


@pytest.mark.parametrize("style", STYLES)
def test_a_static_cache_written_by_hand(style):
    model = Decoder(style)
    exported = torch.export.export(copy.deepcopy(model), step(0, 3))
    program = offramp.compile(exported, **checks.CPU)
    for start in (0, 3, 6):
        assert_close(program(*step(start, 3)), model(*step(start, 3)), atol=1e-4, rtol=1e-4)
    operators = operators_of(program.report)
    assert operators.count("overwrite") == 2 * LAYERS
    assert not COPYING & set(operators)
    cache_sized = cached_decoders.nodes_along_the_cache(exported)
    assert set(cache_sized) <= {"scatter_nd", "scatter_elements", "concat", "reshape", "transpose"}


@pytest.mark.parametrize("backend", ["onednn", "reference"])
def test_a_cache_of_16_bits_is_read_only_where_it_is_live(backend):
    model = Decoder("tokens before heads").bfloat16()
    program = offramp.compile(model, example_inputs=step(0, 3), backends=[backend])
    for start in (0, 3):
        assert_close(program(*step(start, 3)), model(*step(start, 3)), atol=0.05, rtol=0.02)


def group_query(present, attributes):
    return models.model(
        f"""(float[2,t,128] qkv, float[2,2,room,16] past_k, float[2,2,room,16] past_v,
             int32[2] last, int32 total)
            => (float[2,t,64] y, float[2,2,{present},16] k, float[2,2,{present},16] v) {{
            y, k, v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1 {attributes}>
                (qkv, "", "", past_k, past_v, last, total, cosines, sines, "", "", sinks)
        }}""",
        cosines=models.floats(40, 8),
        sines=models.floats(40, 8, seed=1),
        sinks=models.floats(4),
    )


def group_query_in_one_buffer(options, attributes):
    from support import emulator

    model = group_query("room", attributes)
    program = offramp.compile(model, **options)
    if options != checks.TENSORRT:
        assert operators_of(program.report).count("overwrite") == 2
    on_host = options == checks.CPU
    there, back = (np.copy, np.copy) if on_host else (emulator.on_the_gpu, emulator.on_the_host)
    caches = [np.zeros((2, 2, 40, 16), np.float32)] * 2
    keys, values = (there(np.full_like(x, np.nan)) for x in caches)
    context = program.context()
    # The second prompt is padded at its end.
    for tokens, last in ((5, [4, 2]), (1, [5, 3]), (1, [6, 4])):
        inputs = {
            "qkv": models.floats(2, tokens, 128, seed=last[0]),
            "last": np.int32(last),
            "total": np.array(last[0] + 1, np.int32),
        }
        past = {"past_k": caches[0], "past_v": caches[1]}
        expected, *caches = checks.onnx_runtime(model, inputs | past)
        y = there(np.zeros_like(expected))
        context.bind(inputs | {"past_k": keys, "past_v": values}, {"y": y, "k": keys, "v": values})
        context.run()
        checks.assert_same([back(y)[:, :3]], [expected[:, :3]], atol=1e-4)
    checks.assert_same([back(keys)[0, :, :7]], [caches[0][0, :, :7]])
    assert np.isnan(back(values)[:, :, 7:]).all()


@checks.on_each_backend
def test_group_query_attention_with_past_and_present_in_one_buffer(backend):
    checks.call_on(backend, group_query_in_one_buffer, ", local_window_size = 4, softcap = 3.0")


def test_onnx_attention_on_a_scattered_cache():
    model = models.model(
        """(float[2,4,1,8] q, float[2,2,1,8] new, float[2,2,30,8] past, int64[2] at) => (y, cache) {
            cache = TensorScatter <axis = 2> (past, new, at)
            lengths = Add(at, one)
            y = Attention <is_causal = 1> (q, cache, cache, "", "", "", lengths)
        }""",
        opset=24,
        one=np.int64(1),
    )
    inputs = models.seeded_inputs(model)
    program = offramp.compile(model, **checks.CPU)
    assert {"overwrite", "attention"} <= set(operators_of(program.report))
    expected, _ = checks.onnx_runtime(model, inputs)
    inputs["past"][:, :, 5:] = np.nan
    checks.assert_same([program.run(inputs)["y"]], [expected])


def compiled(function, reports):
    torch.compiler.reset()
    return torch.compile(
        function, backend="offramp", options=checks.CPU | {"on_report": reports.append}
    )


def test_torch_compile_writes_a_cache_where_it_lies():
    model, reports = Decoder("index_put"), []
    twin, results, finish = copy.deepcopy(model), [], SplitGraph.finish

    def noting(self, args, given):
        results.extend(given)
        return finish(self, args, given)

    run = compiled(model, reports)
    with torch.no_grad():
        for start in range(3):
            assert_close(run(*step(start, 1)), twin(*step(start, 1)), atol=1e-4, rtol=1e-4)
        assert_close(model.state_dict(), twin.state_dict(), atol=1e-4, rtol=1e-4)
        with mock.patch.object(SplitGraph, "finish", autospec=True, side_effect=noting):
            run(*step(3, 1))
        assert sum(any(x is y for y in model.buffers()) for x in results) == 2 * LAYERS
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(offramp.Error, match="out of range"):
            run(*step(400, 1))
        assert_close(model.state_dict(), before)
    assert operators_of(reports[0]).count("overwrite") == 2 * LAYERS


@pytest.mark.filterwarnings("error:Offramp leaves a")
@pytest.mark.parametrize(("cache", "graphs"), [("dynamic", 3), ("static", 2)])
def test_transformers_generates_with_no_compile_for_each_length(cache, graphs):
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    model, reports = transformers.LlamaForCausalLM(config).eval(), []
    options = {"min_new_tokens": 12, "max_new_tokens": 12, "cache_implementation": cache}
    prompt = torch.randint(3, 50, (2, 3))
    expected = model.generate(prompt, **options)
    model.forward = compiled(model.forward, reports)
    assert_close(model.generate(prompt, **options), expected)
    assert len(reports) <= graphs
    assert ("overwrite" in operators_of(reports[-1])) == (cache == "static")


def test_a_cache_that_is_an_argument_is_written_where_it_lies():
    class Step(torch.nn.Module):
        def forward(self, cache, new, at):
            return cache.index_copy_(0, at, new)[at - 1]

    cache, new, at = torch.arange(40.0).view(10, 4), torch.ones(1, 4), torch.tensor([3])
    program = offramp.compile(Step(), example_inputs=(cache, new, at), **checks.CPU)
    for given in cache.clone(), cache.T.contiguous().T, cache.clone().numpy():
        expected = cache.clone()
        assert_close(torch.as_tensor(program(given, new, at)), Step()(expected, new, at))
        assert_close(torch.as_tensor(given), expected)
    # By name, the new value is an output like any other.
    given = cache.clone()
    program.run({"cache": given, "new": new, "at": at})
    assert_close(given, cache)


def test_one_buffer_of_16_bits_holds_all_the_caches():
    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(2, 1, 2, 200, 8, dtype=torch.bfloat16))

        def forward(self, x, at):
            self.cache[0][:, :, at], self.cache[1][:, :, at] = x, -x
            return cached_decoders.grouped(x, *self.cache, torch.arange(200) <= at[:, None])

    model, xs = Step(), torch.randn(3, 1, 2, 1, 8).bfloat16()
    program = offramp.compile(model, example_inputs=(xs[0], torch.tensor([0])), **checks.CPU)
    assert "gather_nd" not in operators_of(program.report)
    for at, x in zip(torch.arange(3)[:, None], xs, strict=True):
        assert_close(program(x, at), model(x, at), atol=0.02, rtol=0.02)
