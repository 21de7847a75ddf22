"""Generator takes transformers' architectures as they are, and gives transformers' tokens."""

import copy

import pytest
import torch
import transformers

import offramp
from support import checks, emulator
from support.language_models import WINDOW, language_model, prompts_of

# The longest crosses the end of a page as it generates.
LENGTHS = (1, 58, WINDOW - 2)
NEW_TOKENS = 14

EAGER = {"attention": "eager"}
LATENT = {"num_key_value_heads": 4}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
MAMBA2 = {"mamba_d_head": 8, "mamba_d_ssm": 64, "mamba_chunk_size": 16}

# Each brings something that the others lack.
USUAL = {
    "llama": {},
    "gpt2": {},
    "qwen3_moe": {},
    "gemma2": EAGER | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0},
    "mistral": {"head_dim": 6},
    "gpt_oss": {},
    "opt": {},
    "bloom": {},
    "deepseek_v2": LATENT,
    "qwen3_5_text": HYBRID,
    "t5": {},
    "bart": {},
    "whisper": {},
}
OTHERS = {
    "codegen": {},
    "cohere2": {},
    "deepseek_v3": LATENT,
    "falcon": {"alibi": True},
    "falcon_h1": MAMBA2,
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"]},
    "gemma4_text": {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "gpt_bigcode": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "gpt_neox": {},
    "gptj": {},
    "granite": {},
    "granitemoe": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama4_text": {},
    "m2m_100": {},
    "mamba": {},
    "marian": {},
    "mixtral": {},
    "mpt": {},
    "olmo2": {},
    "phi3": {},
    "qwen3": {},
    "stablelm": {},
    "xglm": {},
}

DEVICES = ["cpu", pytest.param("cuda", marks=checks.needs_gpu)]


def generator_on(device, model, max_tokens=128, **options):
    backend = "onednn" if device == "cpu" else "cuda"
    generator = offramp.Generator(model, max_tokens, max_batch=4, backends=[backend], **options)
    found = set(checks.backends_of(generator.report))
    assert backend in found if device == "cpu" else found == {backend}
    return generator


def prompts_for(model):
    if model.main_input_name == "input_ids":
        return prompts_of(*LENGTHS)
    shape = model.config.num_mel_bins, 2 * model.config.max_source_positions
    return list(3 * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)))


def greedy(model, prompt, count=NEW_TOKENS):
    """The tokens, and the log-probability of each."""
    given = torch.as_tensor(prompt, device=model.device)[None]
    result = transformers.GenerationMixin.generate(
        model, given, max_new_tokens=count, output_logits=True, return_dict_in_generate=True
    )
    chances = torch.cat(result.logits).log_softmax(-1).amax(-1)
    return result.sequences[0, -count:].tolist(), chances.tolist()


def assert_generates_as_transformers(generator, model, prompts):
    expected = [greedy(model, prompt) for prompt in prompts]
    results = generator.generate(prompts, NEW_TOKENS, logprobs=True)
    for result, (tokens, chances) in zip(results, expected, strict=True):
        assert [token.id for token in result] == tokens
        assert [token.logprob for token in result] == pytest.approx(chances, abs=2e-3)
    return [tokens for tokens, _ in expected]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", USUAL | OTHERS)
def test_greedy_tokens_are_those_of_transformers(kind, device, full):
    if kind in OTHERS and not full:
        pytest.skip("it runs with --full")
    model = language_model(kind, **(USUAL | OTHERS)[kind])
    prompts = prompts_for(model)
    results = assert_generates_as_transformers(generator_on(device, model), model, prompts)

    # The test would show little if the tokens were all alike, or followed from the last alone.
    assert len({token for tokens in results for token in tokens}) >= 6
    if model.config.is_encoder_decoder:
        assert len(set(map(tuple, results))) > 1
    else:
        assert greedy(model, prompts[1][-1:])[0] != results[1]


def _generates_on_cuda(kind):
    model = language_model(kind, **USUAL[kind])
    prompts = prompts_for(model)[::2]
    assert_generates_as_transformers(generator_on("cuda", model), model, prompts)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "t5"])
def test_the_kernels_of_cuda_on_the_emulator(kind, full):
    if kind != "t5" and not full:
        pytest.skip("it runs with --full")
    emulator.emulated(_generates_on_cuda, kind)


def errors_in_log_probability(generator, model):
    """Along the generator's own tokens, which rounding may part from the model's."""
    (prompt,) = prompts_of(60)
    (result,) = generator.generate([prompt], NEW_TOKENS, logprobs=True)
    tokens = torch.tensor([prompt + [token.id for token in result]], device=model.device)
    with torch.no_grad():
        chances = copy.deepcopy(model).float()(tokens).logits[0].log_softmax(-1)
    return [abs(chances[59 + at, x.id].item() - x.logprob) for at, x in enumerate(result)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [
        (torch.bfloat16, {}, 0.1),
        (torch.float16, {}, 0.02),
        (torch.float32, {"precision": "fp16"}, 0.02),
        (torch.float16, {"cache_precision": "fp8"}, 0.3),
    ],
)
def test_narrow_types(device, dtype, options, tolerance):
    model = language_model("llama", head_dim=16).to(device, dtype)
    assert max(errors_in_log_probability(generator_on(device, model, **options), model)) < tolerance


def test_scores_that_the_model_takes_in_float32():
    model = language_model("gpt_neo", **OTHERS["gpt_neo"]).half()
    assert max(errors_in_log_probability(generator_on("cpu", model), model)) < 0.05


def test_the_model_is_left_as_it_was():
    model = language_model("mixtral", attention="flex_attention").train()
    model.lm_head.eval()

    def state():
        modes = [part.training for part in model.modules()]
        return modes, copy.deepcopy(vars(model.config)), sorted(vars(model))

    before, weights = state(), copy.deepcopy(model.state_dict())
    generator = generator_on("cpu", model)
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert_generates_as_transformers(generator, language_model("mixtral"), prompts_of(5))


def test_a_folder_with_tied_embeddings_which_are_held_once(tmp_path):
    model = language_model("llama", vocab_size=4000, tie_word_embeddings=True)
    model.save_pretrained(tmp_path)
    generator = generator_on("cpu", tmp_path)
    assert_generates_as_transformers(generator, model, prompts_of(5))
    assert generator.report.to_dict()["weight_bytes"] < 1.1 * 4 * model.num_parameters()


LONG_ROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 40,
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [2.0, 3.0, 4.0, 5.0],
}
DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0}


@pytest.mark.parametrize(
    ("kind", "settings", "limit"),
    [
        ("gpt2", {"n_positions": 40}, 40),
        ("mpt", {"max_seq_len": 40}, 40),
        ("llama", {"rope_parameters": LONG_ROPE}, 40),
        ("llama", {"max_position_embeddings": 40, "rope_parameters": DYNAMIC_ROPE}, 40),
        ("llama", {"max_position_embeddings": 40}, 128),
    ],
)
def test_a_sequence_ends_where_the_models_positions_do(kind, settings, limit):
    model = language_model(kind, **settings)
    generator = generator_on("cpu", model)
    assert generator.max_tokens == limit
    assert_generates_as_transformers(generator, model, prompts_of(limit - NEW_TOKENS))


def test_an_example_gives_the_shape_of_features():
    model = language_model("speech_to_text", input_feat_per_channel=8, conv_channels=16)
    features = list(torch.randn(2, 40, 8))
    with pytest.raises(offramp.OptionError, match="does not give the shape of its input_features"):
        offramp.Generator(model)
    generator = generator_on("cpu", model, example_inputs=features[0])
    assert_generates_as_transformers(generator, model, features)


def test_a_sequence_with_states_shares_no_prefix_and_inherits_nothing():
    model = language_model("qwen3_5_text", **HYBRID)
    generator = generator_on("cpu", model)
    (long,) = prompts_of(70)
    assert_generates_as_transformers(generator, model, [long, [5], long, long[:66], [7, 8], [5]])


class _ReadsFirstKey(transformers.models.llama.modeling_llama.LlamaAttention):
    def forward(self, hidden_states, **given):
        cache = next(x for x in given.values() if isinstance(x, transformers.Cache))
        rows = hidden_states[:, None]
        keys, _ = cache.update(rows, rows, self.layer_idx)
        return hidden_states - keys[:, 0, :1], None


def test_what_cannot_be_paged_is_refused_with_the_reason():
    model = language_model("llama")
    model.model.layers[1].self_attn.__class__ = _ReadsFirstKey
    with pytest.raises(offramp.Error, match=r"read by something other than attention.*decoders.py"):
        offramp.Generator(model)
    with pytest.raises(offramp.Error, match="tokens see those that follow them"):
        offramp.Generator(language_model("bert"))
    with pytest.raises(offramp.Error, match="takes no cache"):
        offramp.Generator(language_model("openai-gpt"))
    with pytest.raises(offramp.Error, match="not a model of transformers that generates"):
        offramp.Generator(model.model)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "maker"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM),
        ("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM),
    ],
)
def test_pretrained_models_of_text(name, maker):
    model = maker.from_pretrained(name, dtype=torch.float32)
    texts = ["translate English to German: The house is wonderful, and so is its garden.", "Once"]
    prompts = transformers.AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    results = offramp.Generator(model, 128, max_batch=2).generate(prompts, 16)
    for prompt, result in zip(prompts, results, strict=True):
        start = 1 if model.config.is_encoder_decoder else len(prompt)
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)
        assert result == expected[0, start:].tolist()


@pytest.mark.pretrained
def test_pretrained_whisper():
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    seconds = torch.arange(48000) / 16000
    chirp = torch.sin(2000 * seconds**2) * torch.sin(9 * seconds)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(chirp.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    (result,) = offramp.Generator(model, max_batch=1).generate(features, 8)
    expected = model.generate(features, max_new_tokens=8, return_dict_in_generate=True).sequences
    assert result == expected[0, 4:].tolist()
