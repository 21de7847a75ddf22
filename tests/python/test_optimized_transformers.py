"""Small transformers, as ONNX Runtime's optimizer leaves them.

The layers are spelled out here because the optimizer knows attention only in this, its older form.
"""

import copy
import functools
import io
import math

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from torch import nn

import offramp
from support import checks

VOCABULARY, POSITIONS, WIDTH, HEADS = 50, 16, 32, 4
DEPTH = WIDTH // HEADS


def split_heads(x):
    return x.view(*x.size()[:-1], HEADS, DEPTH).permute(0, 2, 1, 3)


def merge_heads(x):
    x = x.permute(0, 2, 1, 3).contiguous()
    return x.view(*x.size()[:-2], WIDTH)


def padding_bias(mask):
    return (1.0 - mask[:, None, None, :].float()) * -10000.0


def distinct_norm():
    """The exporter would merge the equal weights of fresh ones."""
    norm = nn.LayerNorm(WIDTH)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm


class Bert(nn.Module):
    FUSED = ("EmbedLayerNormalization", "Attention", "SkipLayerNormalization", "BiasGelu")

    def __init__(self):
        super().__init__()
        self.words, self.places, self.kinds = (
            nn.Embedding(count, WIDTH) for count in (VOCABULARY, POSITIONS, 2)
        )
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)
        self.norms = nn.ModuleList(distinct_norm() for _ in range(3))
        self.register_buffer("positions", torch.arange(POSITIONS)[None])

    def forward(self, ids, mask, kinds):
        x = self.words(ids) + self.kinds(kinds) + self.places(self.positions[:, : ids.size(1)])
        x = self.norms[0](x)
        q, k, v = (split_heads(project(x)) for project in (self.q, self.k, self.v))
        scores = q @ k.transpose(-1, -2) / math.sqrt(DEPTH) + padding_bias(mask)
        x = self.norms[1](self.out(merge_heads(scores.softmax(-1) @ v)) + x)
        return self.norms[2](self.down(nn.functional.gelu(self.up(x))) + x)


class FlatLinear(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.randn(outputs))
        self.outputs = outputs

    def forward(self, x):
        y = torch.addmm(self.bias, x.view(-1, x.size(-1)), self.weight)
        return y.view(*x.size()[:-1], self.outputs)


class Gpt2(nn.Module):
    FUSED = ("Attention", "SkipLayerNormalization", "FastGelu")

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.qkv, self.out = FlatLinear(WIDTH, 3 * WIDTH), FlatLinear(WIDTH, WIDTH)
        self.up, self.down = FlatLinear(WIDTH, 64), FlatLinear(64, WIDTH)
        self.norms = nn.ModuleList(distinct_norm() for _ in range(3))
        self.register_buffer("seen", torch.ones(1, 1, POSITIONS, POSITIONS).tril().byte())

    def forward(self, ids, mask, past):
        start, mask = past.size(3), mask.view(ids.size(0), -1)
        x = self.words(ids) + self.places(torch.arange(start, start + ids.size(1))[None])
        q, k, v = map(split_heads, self.qkv(self.norms[0](x)).split(WIDTH, dim=2))
        k, v = torch.cat((past[0], k), -2), torch.cat((past[1], v), -2)
        scores = q @ k.transpose(-1, -2) / math.sqrt(DEPTH)
        queries, keys = q.size(-2), k.size(-2)
        seen = self.seen[:, :, keys - queries : keys, :keys].bool()
        scores = torch.where(seen, scores, -10000.0) + padding_bias(mask)
        x = self.out(merge_heads(scores.softmax(-1) @ v)) + x
        y = self.up(self.norms[1](x))
        y = 0.5 * y * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3.0)))
        return self.norms[2](x + self.down(y)), torch.stack((k, v))


def feed(kind, batch, tokens, earlier):
    random = np.random.default_rng(tokens)
    ids = random.integers(VOCABULARY, size=(batch, tokens))
    mask = np.ones((batch, tokens + (earlier if kind == "gpt2" else 0)), np.int64)
    mask[0, -2:] = 0
    if kind == "bert":
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    past = random.standard_normal((2, batch, HEADS, earlier, DEPTH), np.float32)
    return {"input_ids": ids, "attention_mask": mask, "past": past}


@functools.cache
def optimized(kind):
    """The optimized model, some calls, and what the module itself answers to them."""
    torch.manual_seed(0)
    module = {"bert": Bert, "gpt2": Gpt2}[kind]().eval()
    feeds = [feed(kind, 2, 6, 3), feed(kind, 3, 4, 5)]
    calls = [tuple(map(torch.from_numpy, inputs.values())) for inputs in feeds]
    axes = {name: {0: "batch", 1: "tokens"} for name in feeds[0]}
    if kind == "gpt2":
        axes |= {"attention_mask": {0: "batch", 1: "keys"}, "past": {1: "batch", 3: "earlier"}}
    file = io.BytesIO()
    torch.onnx.export(
        module, calls[0], file, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    exported = onnx.load_from_string(file.getvalue())
    model = optimizer.optimize_model(exported, kind, HEADS, WIDTH, opt_level=0).model
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    assert {node.op_type for node in model.graph.node if node.domain} >= set(module.FUSED)
    with torch.no_grad():
        results = [module(*arguments) for arguments in calls]
    return model, feeds, [list(y) if isinstance(y, tuple) else [y] for y in results]


both_models = pytest.mark.parametrize("kind", ["bert", "gpt2"])


@both_models
def test_on_the_cpu(kind):
    model, feeds, expected = optimized(kind)
    program = offramp.compile(model, **checks.CPU)
    for inputs, outputs in zip(feeds, expected, strict=True):
        checks.assert_same(program.run(inputs), outputs)


@both_models
@pytest.mark.parametrize("per_channel", [False, True])
def test_once_it_is_quantized(kind, per_channel, tmp_path):
    model, feeds, _ = optimized(kind)
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    settings = {"per_channel": per_channel, "reduce_range": True, "extra_options": types}
    # The rounding of later layers would turn a difference in the last place into a whole step.
    settings["op_types_to_quantize"] = ["Attention", "EmbedLayerNormalization"]
    quantization.quantize_dynamic(copy.deepcopy(model), tmp_path / "m.onnx", **settings)
    model = onnx.load(tmp_path / "m.onnx")
    wanted = {"QAttention"} | ({"QEmbedLayerNormalization"} if kind == "bert" else set())
    assert {node.op_type for node in model.graph.node} >= wanted
    program = offramp.compile(model, **checks.CPU)
    for inputs in feeds:
        checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))


@both_models
def test_in_one_engine(kind):
    checks.check_on_tensorrt(*optimized(kind))
