"""Common architectures as their own libraries write them, small and seeded or pretrained."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.export import Dim

from support.archive_checks import admitting_one

IMAGE = 64
VOCABULARY = 100
WIDTHS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
LAYERS = WIDTHS | {"num_hidden_layers": 2}
TWO_STACKS = {"d_model": 32} | {
    f"{stack}_{setting}": value
    for stack in ("encoder", "decoder")
    for setting, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 64}.items()
}


@dataclass(frozen=True)
class Architecture:
    create: Callable
    # From a batch size and a length to the arguments of `forward`, by name.
    draw: Callable

    def inputs(self, batch, length):
        torch.manual_seed(batch * length)
        return self.draw(batch, length)

    def export(self, module):
        """The first axis of each tensor varies, and so does the second of each that holds text."""

        def varying(x):
            if not isinstance(x, torch.Tensor):
                return None
            return dict.fromkeys(range(2 if x.ndim == 2 else 1), Dim.DYNAMIC)

        inputs = self.inputs(2, 9)
        shapes = {name: varying(x) for name, x in inputs.items()}
        return admitting_one(torch.export.export(module, (), inputs, dynamic_shapes=shapes))


def images(name, side=IMAGE):
    return lambda batch, _: {name: torch.randn(batch, 3, side, side)}


def tokens(batch, length):
    return torch.randint(VOCABULARY, (batch, length))


def text(batch, length):
    """Each sentence has more padding than the one before."""
    mask = torch.arange(length) < torch.linspace(length, length // 2, batch)[:, None]
    return {"input_ids": tokens(batch, length), "attention_mask": mask.long()}


def prompts(batch, length):
    return text(batch, length) | {"use_cache": False}


def translations(batch, length):
    return prompts(batch, length) | {"decoder_input_ids": tokens(batch, length // 2 + 1)}


def speech(frames):
    return lambda batch, length: {
        "input_features": torch.randn(batch, 80, frames),
        "decoder_input_ids": tokens(batch, length),
        "use_cache": False,
    }


def stirred(module):
    """As initialised, biases are zero, norms do nothing, and some branches are switched off."""
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor) * (0.1 if tensor.ndim == 1 else 0.03))
    return module


def from_timm(name, **settings):
    import timm

    return timm.create_model(name, **settings)


def from_configuration(kind, **settings):
    import transformers

    model = getattr(transformers, kind)
    return model(model.config_class(**settings))


def from_hub(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def small_detr():
    import transformers

    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
    )
    return from_configuration(
        "DetrForObjectDetection", backbone_config=backbone, num_queries=5, **TWO_STACKS
    )


class UNet(nn.Module):
    """With both of the usual ways up: a transposed convolution, and interpolation."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([self.block(3, 8), self.block(8, 16), self.block(16, 32)])
        self.grow = nn.ModuleList(
            [nn.ConvTranspose2d(32, 16, 2, stride=2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([self.block(32, 16), self.block(24, 8)])
        self.head = nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(before, after):
        return nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
            nn.Conv2d(after, after, 3, padding="same"),
            nn.GroupNorm(4, after),
            nn.SiLU(),
        )

    def forward(self, x):
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def seeded(draw, create, *arguments, **settings):
    def module():
        torch.manual_seed(0)
        return stirred(create(*arguments, **settings).eval().requires_grad_(False))

    return Architecture(module, draw)


def pretrained(draw, create, *arguments, **settings):
    return Architecture(lambda: create(*arguments, **settings).eval().requires_grad_(False), draw)


seeded_timm = functools.partial(seeded, images("x"), from_timm, num_classes=10)
SPECIAL_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}

SEEDED = {
    "resnet": seeded_timm("resnet50", layers=(1, 2, 1, 1), channels=(8, 16, 32, 64)),
    "efficientnet": seeded_timm("efficientnet_b0"),
    "mobilenet": seeded_timm("mobilenetv3_small_100"),
    "convnext": seeded_timm("convnext_tiny", depths=(1, 1, 2, 1), dims=(16, 32, 48, 64)),
    "vit": seeded(
        images("pixel_values"),
        from_configuration,
        "ViTForImageClassification",
        image_size=IMAGE,
        **LAYERS,
    ),
    "swin": seeded(
        images("pixel_values"),
        from_configuration,
        "SwinForImageClassification",
        image_size=IMAGE,
        embed_dim=16,
        depths=[2, 2],
        num_heads=[2, 4],
        window_size=4,
    ),
    # Its position embeddings are for another size of image, and so are interpolated.
    "dinov2": seeded(
        images("pixel_values", 56), from_configuration, "Dinov2Model", image_size=98, **LAYERS
    ),
    "bert": seeded(text, from_configuration, "BertModel", vocab_size=VOCABULARY, **LAYERS),
    "gpt2": seeded(
        prompts,
        from_configuration,
        "GPT2LMHeadModel",
        n_embd=32,
        n_layer=2,
        n_head=4,
        **SPECIAL_TOKENS,
    ),
    "llama": seeded(
        prompts,
        from_configuration,
        "LlamaForCausalLM",
        num_key_value_heads=2,
        initializer_range=0.2,
        **LAYERS,
        **SPECIAL_TOKENS,
    ),
    "t5": seeded(
        translations,
        from_configuration,
        "T5ForConditionalGeneration",
        vocab_size=VOCABULARY,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
    ),
    "whisper": seeded(
        speech(40),
        from_configuration,
        "WhisperForConditionalGeneration",
        max_source_positions=20,
        decoder_start_token_id=1,
        **TWO_STACKS,
        **SPECIAL_TOKENS,
    ),
    "detr": seeded(images("pixel_values"), small_detr),
    "unet": seeded(images("x", 32), UNet),
}

PHOTOGRAPHS = images("pixel_values", 224)

PRETRAINED = {
    "resnet": pretrained(images("x", 224), from_timm, "resnet50.a1_in1k", pretrained=True),
    "vit": pretrained(
        PHOTOGRAPHS, from_hub, "ViTForImageClassification", "google/vit-base-patch16-224"
    ),
    "dinov2": pretrained(PHOTOGRAPHS, from_hub, "Dinov2Model", "facebook/dinov2-small"),
    "bert": pretrained(text, from_hub, "BertModel", "google-bert/bert-base-uncased"),
    "gpt2": pretrained(prompts, from_hub, "GPT2LMHeadModel", "openai-community/gpt2"),
    "llama": pretrained(
        prompts, from_hub, "LlamaForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"
    ),
    "t5": pretrained(translations, from_hub, "T5ForConditionalGeneration", "google-t5/t5-small"),
    "whisper": pretrained(
        speech(3000), from_hub, "WhisperForConditionalGeneration", "openai/whisper-tiny"
    ),
    "detr": pretrained(PHOTOGRAPHS, from_hub, "DetrForObjectDetection", "facebook/detr-resnet-50"),
}
