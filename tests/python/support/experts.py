"""Layers of experts, as models spell them out."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

from support import checks

WIDTH = 32
SIZES = {"hidden_size": WIDTH, "intermediate_size": 16, "num_experts_per_tok": 2}
DECODER = {"vocab_size": 8, "num_hidden_layers": 1, "pad_token_id": 0, "eos_token_id": 1}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}

CONFIGURATIONS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 16, "norm_topk_prob": True},
    "olmoe": {"num_experts": 8},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 16},
    "deepseek_v3": {
        "n_routed_experts": 8,
        "moe_intermediate_size": 16,
        "n_group": 2,
        "topk_group": 1,
        "first_k_dense_replace": 0,
    },
}


def skip_slow_emulation(unless):
    if not (unless or checks.HAS_GPU):
        pytest.skip("the emulator takes a while to compile kernels, so this runs with --full")


def stirred(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=WIDTH**-0.5)
    return module.eval().requires_grad_(False)


class Block(nn.Module):
    """The router and the experts of one of transformers' decoders."""

    def __init__(self, kind, implementation):
        super().__init__()
        settings = SIZES | DECODER | HEADS | CONFIGURATIONS[kind]
        configuration = transformers.AutoConfig.for_model(kind, **settings)
        model = transformers.AutoModel.from_config(
            configuration, experts_implementation=implementation
        )
        self.block = model.layers[0].mlp

    def forward(self, x):
        y = self.block(x[None])
        return (y[0] if isinstance(y, tuple) else y)[0]


class Experts(nn.Module):
    """`form` takes this module, the tokens, their choices of experts, and their shares of those."""

    def __init__(self, form, count=8, chosen=2, width=WIDTH, inner=16):
        super().__init__()
        self.form, self.count, self.chosen = form, count, chosen
        self.router = nn.Linear(width, count, bias=False)
        self.gate_up = nn.Parameter(torch.empty(count, 2 * inner, width))
        self.down = nn.Parameter(torch.empty(count, inner, width))

    def forward(self, x):
        shares, choice = self.router(x).float().softmax(-1).topk(self.chosen)
        return self.form(self, x, choice, (shares / shares.sum(-1, keepdim=True)).to(x.dtype))


def gated(x):
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def by_einsum(self, x, choice, shares):
    inner = gated(torch.einsum("ti,taoi->tao", x, self.gate_up[choice]))
    return torch.einsum(
        "tai,ta->ti", torch.einsum("tao,taoi->tai", inner, self.down[choice]), shares
    )


def by_stretched_products(self, x, choice, shares):
    inner = gated(x[:, None, None] @ self.gate_up[choice].mT)
    return ((self.down[choice].mT @ inner.mT)[..., 0] * shares[..., None]).sum(1)


def _by_groups(self, rows, counted, high):
    ends = torch.histc(counted.float(), self.count, 0, high).cumsum(0, dtype=torch.int32)
    inner = gated(torch._grouped_mm(rows, self.gate_up.mT, ends))
    return torch._grouped_mm(inner, self.down, ends)


def by_adding_back(self, x, choice, shares):
    order = choice.flatten().argsort(stable=True)
    tokens = (order // self.chosen)[:, None].expand(-1, x.shape[1])
    y = _by_groups(self, x.gather(0, tokens), choice, self.count)
    return torch.zeros_like(x).scatter_add(0, tokens, y * shares.flatten()[order, None])


def by_sorting_twice(self, x, choice, shares):
    experts, order = choice.flatten().sort()
    y = _by_groups(self, x.repeat_interleave(self.chosen, 0)[order], experts, self.count - 1)
    return (y[order.argsort()].unflatten(0, (-1, self.chosen)) * shares[..., None]).sum(1)


def with_strays(self, x, choice, shares):
    """As transformers 5.17 does: a number beyond the last expert's is for another machine."""
    experts, order = choice.flatten().sort()
    is_stray = (experts >= self.count)[:, None]
    rows = x[order // self.chosen].masked_fill(is_stray, 0)
    y = _by_groups(self, rows, experts, self.count - 1).masked_fill(is_stray, 0)
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(order.shape[0], device=x.device)
    y = (y * shares.flatten()[order, None])[inverse]
    return y.unflatten(0, (-1, self.chosen)).sum(1)


def mixing_sorted_rows(self, x, choice, shares):
    experts, order = choice.flatten().sort(stable=True)
    y = _by_groups(self, x[order // self.chosen].cumsum(0), experts, self.count - 1)
    y = torch.empty_like(y).index_copy(0, order, y)
    return (y.unflatten(0, (-1, self.chosen)) * shares[..., None]).sum(1)


FORMS = [by_einsum, by_stretched_products, by_adding_back, by_sorting_twice, with_strays]
