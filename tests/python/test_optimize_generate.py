"""`generate` on a model of transformers that has been optimized, against one that has not."""

import copy
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

import offramp
from offramp._torch.dynamo import backend
from support import checks, emulator
from support.language_models import language_model, prompts_of
from support.optimized import (
    DEVICE,
    has_generator,
    no_compile,
    no_product_in_pytorch,
    nodes_of,
    pair,
    reasons_of,
)

pytestmark = pytest.mark.filterwarnings("error:Offramp leaves")

ONE_LAYER = {"num_hidden_layers": 1}


def padded(*lengths, side="left", device=DEVICE):
    rows = [torch.tensor(x, device=device) for x in prompts_of(*lengths)]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def agree(fast, eager, inputs, **settings):
    settings = {"max_new_tokens": 8} | settings
    expected = eager.generate(**inputs, **settings)
    assert_close(fast.generate(**inputs, **settings), expected)
    return expected


class Recorder:
    def __init__(self):
        self.seen = []

    def put(self, tokens):
        self.seen.append(tokens.tolist())

    def end(self):
        self.seen.append("end")


class Reaches(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores):
        return input_ids[:, -1] % 3 == 0


@pytest.fixture(scope="module")
def llama():
    fast, eager = pair(language_model("llama", **ONE_LAYER))
    with torch.inference_mode():
        fast.generate(**padded(3), max_new_tokens=1)
    return fast, eager


def test_it_takes_the_generators_path_with_no_copy_of_the_weights(llama):
    fast, eager = llama
    with no_product_in_pytorch(fast):
        fast.generate(**padded(4, 9), max_new_tokens=3)
    report = offramp.reports(fast)[0].to_dict()
    own = offramp.Generator(eager).report.to_dict()
    assert has_generator(fast)
    assert report["weight_bytes"] < 1000
    products = [[x["op"] for x in each["nodes"]].count("matmul") for each in (report, own)]
    assert products[0] == products[1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_new_tokens": None, "max_length": 12},
        {"repetition_penalty": 1.8},
        {"suppress_tokens": range(3, 100), "begin_suppress_tokens": range(100, 125)},
        {"eos_token_id": list(range(3, 50))},
        {"eos_token_id": list(range(3, 120)), "min_new_tokens": 3},
        {"eos_token_id": list(range(3, 120)), "min_length": 11},
        {"forced_eos_token_id": 2, "bad_words_ids": [[x] for x in range(3, 90)]},
        {"do_sample": True, "top_k": 1, "num_return_sequences": 2},
        {"stopping_criteria": [Reaches()]},
        {"stopping_criteria": [Reaches()], "eos_token_id": 2},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_settings_give_the_same_tokens_and_padding(llama, settings):
    with no_compile(llama[0]):
        agree(*llama, padded(4, 9, 6), **settings)


def test_a_streamer_sees_the_same(llama):
    streamers = Recorder(), Recorder()
    for model, streamer in zip(llama, streamers, strict=True):
        model.generate(**padded(5), max_new_tokens=4, streamer=streamer)
    assert streamers[0].seen == streamers[1].seen


def test_pytorchs_seed_decides_the_samples(llama):
    def sample(seed):
        torch.manual_seed(seed)
        settings = {"do_sample": True, "max_new_tokens": 9, "num_return_sequences": 2}
        return llama[0].generate(**padded(5), **settings).tolist()

    assert sample(0) == sample(0) != sample(1)
    assert sample(0)[0] != sample(0)[1]


def test_other_weights_need_no_compile_and_meet_no_old_pages(llama):
    inputs = padded(70)
    before = agree(*llama, inputs)
    for model in llama:
        attention = model.model.layers[0].self_attn
        attention.v_proj.weight.data.neg_()
        attention.k_proj.weight = torch.nn.Parameter(attention.k_proj.weight.detach().flip(0))
    with no_compile(llama[0]):
        assert not torch.equal(agree(*llama, inputs), before)


def test_threads_share_one_compile_and_a_changed_attribute_makes_another(llama):
    fast, eager = (copy.deepcopy(model) for model in llama)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda length: agree(fast, eager, padded(length)), [3, 8, 5, 4]))
    before = agree(fast, eager, padded(9))
    for model in fast, eager:
        model.model.layers[0].self_attn.scaling = 3.0
    assert not torch.equal(agree(fast, eager, padded(9)), before)
    assert len(offramp.reports(fast)) == 2


def test_quantized_weights_are_packed_again_after_any_write():
    fast, _ = pair(language_model("llama", **ONE_LAYER), precision="int8")
    before = fast.generate(**padded(5), max_new_tokens=1)
    with no_compile(fast):
        fast.generate(**padded(7), max_new_tokens=1)
    fast.lm_head.weight.data.neg_()
    assert not torch.equal(fast.generate(**padded(5), max_new_tokens=1), before)


def test_it_is_saved_as_before(llama, tmp_path):
    llama[0].save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    assert_close(loaded.state_dict(), llama[1].state_dict())


def test_a_lora_comes_and_goes_with_no_compile(llama):
    inputs = padded(6)
    plain = agree(*llama, inputs)
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = []
    for model in llama:
        torch.manual_seed(0)
        adapted.append(peft.get_peft_model(model, config).eval())
    with no_compile(llama[0]):
        assert not torch.equal(agree(*adapted, inputs), plain)
        for model in llama:
            model.model.layers[0].self_attn.v_proj.lora_B.default.weight.data.mul_(-3)
        agree(*adapted, inputs)
        with adapted[0].disable_adapter():
            assert_close(adapted[0].generate(**inputs, max_new_tokens=8), plain)
        for model in adapted:
            model.unload()
        assert_close(agree(*llama, inputs), plain)


def test_what_a_generator_would_pass_over_is_left_to_transformers_loop(llama):
    """The forward is not what is tested, so it is not compiled."""
    fast, eager = llama
    with torch.compiler.set_stance("force_eager"):
        hooks = [x.lm_head.register_forward_hook(lambda _, __, y: -y) for x in llama]
        agree(fast, eager, padded(5))
        for hook in hooks:
            hook.remove()
        agree(fast, eager, padded(3, 6, side="right"))
        agree(fast, eager, padded(5), sequence_bias=[[[7], 50.0]])
        agree(fast, eager, padded(5), prompt_lookup_num_tokens=2)
        config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        tuned = []
        for model in llama:
            torch.manual_seed(0)
            tuned.append(peft.get_peft_model(model, config).eval())
        agree(*tuned, padded(5))
    reasons = "\n".join(reasons_of(fast))
    assert all(x in reasons for x in ("hook", "on the left", "SequenceBias", "its own inputs"))


def test_other_calls_run_the_compiled_forward(llama):
    fast, eager = llama
    agree(fast, eager, padded(4, 6), num_beams=2)
    with no_product_in_pytorch(fast):
        fast.generate(**padded(5, 9, 3), num_beams=2, max_new_tokens=5)
    settings = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_scores": True}
    ours, theirs = (model.generate(**padded(4, 6), **settings) for model in llama)
    assert type(ours) is type(theirs)
    assert_close(ours.scores, theirs.scores, rtol=1e-4, atol=1e-4)
    assert any("return_dict_in_generate" in reason for reason in reasons_of(fast))


def test_an_encoder_decoder():
    fast, eager = pair(language_model("t5", num_layers=1, num_decoder_layers=1))
    agree(fast, eager, padded(4, 9, side="right"), forced_bos_token_id=7, no_repeat_ngram_size=2)
    assert has_generator(fast)
    assert not reasons_of(fast)


def check_on_cuda(options):
    """It has weights that lie transposed, and a tied table that needs padding."""
    eager = language_model("gpt2", n_layer=1, tie_word_embeddings=True)
    fast = offramp.optimize(copy.deepcopy(eager), **options)
    agree(fast, eager, padded(4, 6, device="cpu"))
    assert has_generator(fast)
    assert {x["backend"] for x in nodes_of(fast)} == {"cuda"}
    assert_close(fast.state_dict(), eager.state_dict())


def test_on_cuda():
    emulator.on_a_gpu(check_on_cuda, checks.CUDA)


def test_torch_compile_generates_on_offramp():
    eager, reports = language_model("llama", **ONE_LAYER).to(DEVICE), []
    model = copy.deepcopy(eager)
    fast = torch.compile(model, backend=backend, options={"on_report": reports.append})
    agree(fast, eager, padded(5))
    assert "draw_token" in [x["op"] for x in reports[0].to_dict()["nodes"]]
    assert "generate" not in vars(model)
    assert torch.compile(eager, backend="eager").generate == eager.generate


def test_transformers_own_compile_config(monkeypatch):
    eager, compiled = language_model("llama", **ONE_LAYER).to(DEVICE), []
    compile_graph = offramp._api.compile
    monkeypatch.setattr(
        offramp._api, "compile", lambda *x, **y: compiled.append(x) or compile_graph(*x, **y)
    )
    config = transformers.CompileConfig(backend=backend)
    config._compile_all_devices = True
    settings = {"max_new_tokens": 5, "cache_implementation": "static"}
    expected = eager.generate(**padded(5), **settings)
    assert_close(eager.generate(**padded(5), **settings, compile_config=config), expected)
    assert len(compiled) == 1


ARCHITECTURES = {
    kind: {} for kind in ("qwen3", "gemma3_text", "mixtral", "gpt_oss", "mamba", "lfm2", "bart")
} | {"deepseek_v3": {"num_key_value_heads": 4}}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architectures(kind, full):
    if not full:
        pytest.skip("only with --full")
    fast, eager = pair(language_model(kind, **ARCHITECTURES[kind]))
    agree(fast, eager, padded(12, 12))
    assert has_generator(fast), reasons_of(fast)
    has_experts = any("experts" in name for name in eager.state_dict())
    assert any(x["op"] == "routed_linear" for x in nodes_of(fast)) == has_experts
