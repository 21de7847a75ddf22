"""Real architectures with seeded weights, so that nothing has to be downloaded."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._sympy.value_ranges import ValueRanges

TOKENS = 128
CACHE_LENGTH = 256

# The arguments of one call of a module.
Inputs = tuple[Any, ...]


@dataclass(frozen=True)
class Network:
    create: Callable[[], Any]
    draw_input: Callable[[int], Any]
    batches: tuple[int, ...] = (1, 32)

    def module(self, dtype: Any = torch.float32, device: str = "cpu") -> Any:
        torch.manual_seed(0)
        return self.create().eval().requires_grad_(False).to(device, dtype)

    def input(self, batch: int, dtype: Any) -> Any:
        torch.manual_seed(batch)
        x = self.draw_input(batch)
        return x.half().to(dtype) if x.is_floating_point() else x

    def calls(self, batch: int, dtype: Any) -> dict[str, Inputs]:
        """What to time, by the suffix of its name. A call may need the state of those before."""
        return {"": (self.input(batch, dtype),)}

    def exported(self, module: Any, batch: int) -> Any:
        """One exported program that serves all the calls."""
        return torch.export.export(module, (self.input(batch, next(module.parameters()).dtype),))


class LanguageModel(Network):
    """It reads a prompt into a static cache, and then one more token."""

    def module(self, dtype: Any = torch.float32, device: str = "cpu") -> Any:
        model = super().module(torch.float32, device)
        # The rotary frequencies stay in fp32, as they do in a checkpoint that is loaded in fp16.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        return WithStaticCache(model).eval()

    def calls(self, batch: int, dtype: Any) -> dict[str, Inputs]:
        x = self.input(batch, dtype)
        return {
            "-prefill": (x[:, :-1].clone(), torch.arange(TOKENS)),
            "-decode": (x[:, -1:].clone(), torch.tensor([TOKENS])),
        }

    def exported(self, module: Any, batch: int) -> Any:
        length = torch.export.Dim.DYNAMIC
        prompt = self.calls(batch, torch.int64)["-prefill"]
        program = torch.export.export(module, prompt, dynamic_shapes=({1: length}, {0: length}))
        # PyTorch records a minimum of 2. Decoding is a call at 1, whose result is checked too.
        for symbol, limits in program.range_constraints.items():
            program.range_constraints[symbol] = ValueRanges(1, limits.upper)
        return program


class WithStaticCache(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        import transformers
        from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

        super().__init__()
        model.generation_config = transformers.GenerationConfig(
            use_cache=True,
            cache_implementation="static",
            cache_config={"batch_size": 1, "max_cache_len": CACHE_LENGTH},
        )
        self.model = TorchExportableModuleWithStaticCache(model)

    def forward(self, x: Any, positions: Any) -> Any:
        if not torch.onnx.is_in_onnx_export():
            return self.model(input_ids=x, cache_position=positions)
        # ONNX has no state, so there the cache is a constant, and each call writes to a copy.
        cache = self.model.static_cache
        layers = cache.layers
        cache.layers = [_with_copied_tensors(layer) for layer in layers]
        logits = self.model(input_ids=x, cache_position=positions)
        cache.layers = layers
        return logits


def _with_copied_tensors(holder: Any) -> Any:
    result = copy.copy(holder)
    vars(result).update({name: x.clone() for name, x in vars(holder).items() if torch.is_tensor(x)})
    return result


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x).last_hidden_state


def _stirred(module: Any) -> Any:
    """As initialised, biases are zero and norms scale by one, which a compiler could drop."""
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.data.add_(torch.randn_like(parameter), alpha=0.05)
    return module


def _calibrated(module: Any, branch_ends: list[Any]) -> Any:
    """Gives batch norms real statistics, and residual branches the small weight of trained ones."""
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = None
            torch.nn.init.constant_(part.weight, 0.2 if part in branch_ends else 1)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    return module


def _from_timm(name: str, **settings: Any) -> Any:
    import timm

    return _stirred(timm.create_model(name, **settings))


def _resnet50() -> Any:
    import timm

    module = timm.create_model("resnet50")
    return _calibrated(module, [part.bn3 for part in module.modules() if hasattr(part, "bn3")])


def _efficientnet_b0() -> Any:
    module = _from_timm("efficientnet_b0")
    ends = [part.bn3 for part in module.modules() if getattr(part, "has_skip", False)]
    return _calibrated(module, ends)


def _bert_base() -> Any:
    import transformers

    model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    return _Encoder(_stirred(model))


def _mobilenet_v3() -> Any:
    module = _from_timm("mobilenetv3_large_100")
    ends = [part.bn3 for part in module.modules() if hasattr(part, "bn3") and part.has_skip]
    return _calibrated(module, ends)


def _minilm() -> Any:
    import transformers

    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return _Encoder(_stirred(transformers.BertModel(config, add_pooling_layer=False)))


def _gpt2() -> Any:
    import transformers

    return _Encoder(_stirred(transformers.GPT2Model(transformers.GPT2Config(use_cache=False))))


def _whisper_small_encoder() -> Any:
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    config = WhisperConfig(
        d_model=768,
        encoder_layers=12,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_attention_heads=12,
    )
    return _Encoder(_stirred(WhisperEncoder(config)))


def _smollm2_135m() -> Any:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        rms_norm_eps=1e-5,
        rope_theta=100000,
        tie_word_embeddings=True,
    )
    return _stirred(transformers.LlamaForCausalLM(config))


def _images(batch: int) -> Any:
    return torch.randn(batch, 3, 224, 224)


def _text(batch: int, length: int = TOKENS) -> Any:
    return torch.randint(30000, (batch, length))


STANDARD = {
    "resnet50": Network(_resnet50, _images),
    "efficientnet-b0": Network(_efficientnet_b0, _images),
    "vit-b16": Network(partial(_from_timm, "vit_base_patch16_224"), _images),
    "bert-base": Network(_bert_base, _text),
    "gpt2": Network(_gpt2, _text),
}

NETWORKS = STANDARD | {
    "convnext": Network(partial(_from_timm, "convnext_tiny", ls_init_value=0.3), _images),
    "swin": Network(partial(_from_timm, "swin_tiny_patch4_window7_224"), _images),
    "whisper-encoder": Network(
        _whisper_small_encoder, lambda batch: torch.randn(batch, 80, 3000), batches=(1,)
    ),
    "llama": LanguageModel(_smollm2_135m, partial(_text, length=TOKENS + 1), batches=(1,)),
}

# Networks that are made for CPUs.
SMALL = {
    "mobilenet-v3": Network(_mobilenet_v3, _images),
    "minilm": Network(_minilm, _text),
}


def export(module: Any, x: Any, path: Path, dynamic: dict[int, str] | None = None) -> None:
    """Writes an ONNX file whose first input is "x" and whose output is "y". `x` may be a tuple."""
    torch.onnx.export(
        module,
        x if isinstance(x, tuple) else (x,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=(dynamic,) if dynamic else None,
        external_data=False,
        verbose=False,
    )
