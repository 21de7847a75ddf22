"""Folders of transformers behind the server, with no cluster. transformers is the judge."""

import numpy as np
import pytest
import torch
import transformers

import offramp
from offramp.ray._pretrained import is_pretrained
from offramp.ray._serving.plan import Settings, prepare
from support.gateway import on_a_loop, serving
from support.language_models import language_model
from support.models import floats

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def served(model, folder, **settings):
    model.save_pretrained(folder)
    file, plan = prepare(folder, {}, Settings(**settings), 1, folder)
    return serving(plan, (offramp.Generator if file.is_generator else offramp.load)(file.path))


async def assert_merged_rightly(site, model, requests):
    for request, client in zip(requests, [*map(site.infer, requests)], strict=True):
        found = (await client).outputs()
        assert client.json()["parameters"]["merged_requests"] == len(requests)
        with torch.no_grad():
            expected = model(**{name: torch.tensor(x) for name, x in request.items()})
        assert list(found) == list(expected)
        for name, x in found.items():
            np.testing.assert_allclose(x, expected[name].numpy(), atol=1e-4, strict=True)


@on_a_loop
async def test_a_text_encoder_takes_any_lengths_together(tmp_path):
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **SIZES)).eval()
    requests = [
        {"input_ids": ids, "attention_mask": ids**0, "token_type_ids": ids % 2}
        for ids in (np.arange(length)[None] for length in (3, 17, 8))
    ]
    settings = {"mask": "attention_mask", "max_batch_size": 3, "batch_wait": 1000}
    async with served(model, tmp_path, **settings) as site:
        await assert_merged_rightly(site, model, requests)


@on_a_loop
async def test_an_image_classifier(tmp_path, full):
    if not full:
        pytest.skip("exporting it is slow, so it needs --full")
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES)
    model = transformers.ViTForImageClassification(config).eval()
    async with served(model, tmp_path, max_batch_size=3, batch_wait=1000) as site:
        await assert_merged_rightly(
            site, model, [{"pixel_values": floats(n, 3, 8, 8)} for n in (1, 2)]
        )


@pytest.mark.parametrize("kind", ["t5", "whisper"])
@on_a_loop
async def test_an_encoder_decoder(tmp_path, full, kind):
    if not full:
        pytest.skip("exporting it is slow, so it needs --full")
    model = language_model(kind)
    source = torch.tensor(floats(1, 8, 140) if kind == "whisper" else [[5, 9, 3]])
    made = transformers.GenerationMixin.generate(model, source, max_new_tokens=6)
    async with served(model, tmp_path) as site:
        body = {model.main_input_name: source[0].tolist(), "max_tokens": 6}
        assert (await site.post("generate", body)).json()["output_ids"] == made[0, 1:].tolist()


def test_a_missing_file_is_not_taken_for_a_name(tmp_path):
    assert all(is_pretrained(x, {}) for x in (tmp_path, "gpt2", "Qwen/Qwen2.5-0.5B"))
    paths = "model.onnx", "models/a.pt2", "./model", "/a/b", "a/b/c", tmp_path / "model"
    assert not any(is_pretrained(x, {}) for x in paths)
