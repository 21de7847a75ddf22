"""`flex_attention`, against eager PyTorch."""

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention
from torch.testing import assert_close

import offramp
from support import checks
from support.torch_archives import module_of

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625])
DOCUMENTS = torch.tensor([[0, 0, 0, 1, 1, 2, 2, 2], [0, 1, 1, 1, 1, 1, 2, 2]])


def causal(batch, head, query, key):
    return query >= key


def earlier_in_document(batch, head, query, key):
    """The first query of each sees no key."""
    return (query > key) & (DOCUMENTS[batch][query] == DOCUMENTS[batch, key])


def alibi(score, batch, head, query, key):
    return score + SLOPES[head] * key


def capped(score, *_):
    return 2 * torch.tanh(score / 2)


def squared(score, batch, head, query, key):
    return torch.where(key % 2 == 0, score * score, score)


def operands(length=8, dtype=torch.float32):
    torch.manual_seed(length)
    return tuple(torch.randn(2, length, heads, 16).to(dtype).transpose(1, 2) for heads in (4, 2, 2))


def attending(score, mask):
    def attend(q, k, v):
        blocks = mask and create_block_mask(mask, len(q), None, q.shape[2], k.shape[2], q.device)
        return flex_attention(q, k, v, score, blocks, enable_gqa=True).transpose(1, 2).flatten(2)

    return attend


def is_fused(report):
    return [node["op"] for node in report.to_dict()["nodes"]].count("attention") == 1


@pytest.mark.parametrize(
    ("score", "mask", "fuses"),
    [(alibi, causal, True), (capped, earlier_in_document, True), (squared, None, False)],
)
def test_masks_biases_and_caps_are_fused(score, mask, fuses):
    attend = attending(score, mask)
    program = offramp.compile(module_of(attend), example_inputs=operands())
    assert_close(program(*operands()), attend(*operands()))
    assert is_fused(program.report) == fuses


@pytest.mark.parametrize("score", [None, alibi])
def test_a_free_length_in_half_precision_is_one_attention_on_cuda(score):
    attend = attending(score, causal)
    ranges = {
        name: [[2, heads, length, 16] for length in (2, 8, 300)]
        for name, heads in {"q": 4, "k": 2, "v": 2}.items()
    }
    target = {} if checks.HAS_GPU else {"target": "sm90"}
    how = {"example_inputs": operands(8, torch.half), "shapes": ranges}
    report = offramp.explain(module_of(attend), **how, **checks.CUDA, **target)
    assert is_fused(report)
    assert checks.backends_of(report) == ["cuda"]
    program, long = offramp.compile(module_of(attend), **how), operands(150, torch.half)
    assert_close(program(*long), attend(*long), atol=2e-3, rtol=2e-3)


def test_an_export_with_the_statistics_of_its_scores():
    blocks = create_block_mask(causal, None, None, 8, 8, "cpu")

    def attend(q, k, v):
        wanted = AuxRequest(lse=True)
        y, extra = flex_attention(q, k, v, capped, blocks, 0.5, True, return_aux=wanted)
        return y, extra.lse

    program = offramp.compile(torch.export.export(module_of(attend), operands()))
    assert_close(program(*operands()), attend(*operands()))


def test_under_torch_compile():
    blocks = create_block_mask(causal, None, None, 8, 8, "cpu")

    def attend(q, k, v):
        return flex_attention(q, k, v, alibi, blocks, enable_gqa=True)

    reports = []
    compiled = torch.compile(attend, backend="offramp", options={"on_report": reports.append})
    assert_close(compiled(*operands()), attend(*operands()))
    assert list(map(is_fused, reports)) == [True]


def test_vmap_and_writes_beside_it():
    def attend(q, k, v):
        y = flex_attention(q, k, v, capped, enable_gqa=True)
        y[:, 0] += torch.vmap(lambda x: x.flip(0).cumsum(0))(q)[:, 1]
        return y

    program = offramp.compile(module_of(attend), example_inputs=operands())
    assert_close(program(*operands()), attend(*operands()))
