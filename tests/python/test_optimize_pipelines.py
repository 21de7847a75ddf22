"""Whole pipelines give their usual results after `offramp.optimize`."""

import copy
import itertools
import runpy

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer
from torch.testing import assert_close

import offramp
from diffusion import draw, stable_diffusion, write_lora
from support.manual import DOCS
from support.optimized import (
    DEVICE,
    has_generator,
    no_compile,
    no_product_in_pytorch,
    pair,
    reasons_of,
)

pytestmark = pytest.mark.filterwarnings("error:Offramp leaves")

NEAR = {"rtol": 1e-3, "atol": 1e-3}


@pytest.fixture
def costly(full):
    if not full:
        pytest.skip("only with --full")


def test_stable_diffusion_with_loras(tmp_path):
    fast, eager = pair(stable_diffusion(tiny=True))

    def agree(**settings):
        expected = draw(eager, 2, **settings)
        assert_close(draw(fast, 2, **settings), expected, **NEAR)
        return expected

    plain = agree()
    with no_product_in_pytorch(fast):
        draw(fast, 2)
    assert not reasons_of(fast)

    write_lora(eager.unet, tmp_path / "a", 2)
    write_lora(eager.unet, tmp_path / "b", 4, ["to_q", "conv1", "proj_in"])
    with no_compile(fast):
        for pipeline in fast, eager:
            pipeline.load_lora_weights(tmp_path / "a", adapter_name="a")
        images = [plain, agree(), agree(cross_attention_kwargs={"scale": 0.3})]
        for pipeline in fast, eager:
            pipeline.load_lora_weights(tmp_path / "b", adapter_name="b")
            pipeline.set_adapters(["a", "b"], [0.5, -1.5])
        images.append(agree())
        assert_close(fast.unet.state_dict(), eager.unet.state_dict(), check_stride=False)
        for pipeline in fast, eager:
            pipeline.unload_lora_weights()
        assert_close(agree(), plain)
    assert all((x - y).abs().max() > 0.01 for x, y in itertools.pairwise(images))

    fast.unet.save_pretrained(tmp_path / "unet")
    loaded = type(fast.unet).from_pretrained(tmp_path / "unet").to(DEVICE)
    assert_close(loaded.state_dict(), eager.unet.state_dict())


def test_a_vision_language_model():
    layer = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    layer |= {"num_hidden_layers": 1, "initializer_range": 0.3}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**layer, image_size=8, patch_size=4),
        text_config=transformers.LlamaConfig(**layer, vocab_size=64, eos_token_id=None),
        image_token_index=63,
        vision_feature_layer=-1,
    )
    torch.manual_seed(0)
    fast, eager = pair(transformers.LlavaForConditionalGeneration(config).eval())

    def inputs(*words):
        ids = torch.tensor([[1, *[63] * 4, *words]], device=DEVICE)
        return {"input_ids": ids, "pixel_values": torch.randn(1, 3, 8, 8, device=DEVICE)}

    given = inputs(5, 9) | {"max_new_tokens": 5, "suppress_tokens": [63]}
    assert_close(fast.generate(**given), eager.generate(**given))
    with no_product_in_pytorch(fast):
        fast.generate(**inputs(4, 8, 12), max_new_tokens=7, suppress_tokens=[63])


@pytest.mark.pretrained
def test_the_example_generates_what_transformers_does(capsys):
    fast = runpy.run_path(str(DOCS.parent / "examples/optimize_pipeline.py"))["complete"]
    eager = transformers.pipeline("text-generation", "distilbert/distilgpt2")
    settings = {"max_new_tokens": 12, "do_sample": False}
    expected = eager("The best way to learn a language is", **settings)
    assert expected[0]["generated_text"] in capsys.readouterr().out
    with no_product_in_pytorch(fast):
        fast("A river", **settings)
    assert has_generator(fast)
    assert not reasons_of(fast)


@pytest.mark.pretrained
@pytest.mark.usefixtures("costly")
def test_sentence_embeddings():
    fast, eager = pair(SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"))
    sentences = ["Knead the dough.", "The striker scored twice in the second half.", "Exit 12"]
    assert_close(fast.encode(sentences), eager.encode(sentences), **NEAR)
    with no_product_in_pytorch(fast):
        fast.encode([*sentences, "Jupiter has more mass than all of the other planets together."])
    assert not reasons_of(fast)


@pytest.mark.pretrained
@pytest.mark.usefixtures("costly")
def test_whisper():
    eager = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    fast = offramp.optimize(copy.deepcopy(eager))
    time = np.arange(32000, dtype=np.float32) / 16000
    sound = np.sin(2 * np.pi * 220 * time * (1 + time)) * np.sin(9 * time) ** 2
    settings = {"generate_kwargs": {"num_beams": 1, "max_new_tokens": 8}}
    # The pipeline's own spectrogram has a product.
    recorded = fast.feature_extractor(
        sound, sampling_rate=16000, return_attention_mask=True, return_tensors="pt"
    ).to(fast.device)
    fast.model.generate(**recorded, **settings["generate_kwargs"])
    assert fast(sound, **settings) == eager(sound, **settings)
    with no_product_in_pytorch(fast):
        fast.model.generate(**recorded, **settings["generate_kwargs"])
    assert has_generator(fast)
    assert not reasons_of(fast)


@pytest.mark.pretrained
@pytest.mark.usefixtures("costly")
def test_image_classification():
    eager = transformers.pipeline("image-classification", "google/vit-base-patch16-224")
    picture = Image.open(DOCS / "report.png").convert("RGB")
    expected = eager(picture)
    fast = offramp.optimize(eager)
    found = fast(picture)
    assert [x["label"] for x in found] == [x["label"] for x in expected]
    assert_close([x["score"] for x in found], [x["score"] for x in expected], **NEAR)
    with no_product_in_pytorch(fast):
        fast(picture.rotate(90))
    assert not reasons_of(fast)
