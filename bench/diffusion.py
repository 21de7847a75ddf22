"""Stable Diffusion pipelines with seeded weights, and LoRAs for them."""

from pathlib import Path
from typing import Any

import diffusers
import peft
import torch
import transformers

TOKENS = 77
_ATTENTION = ["to_q", "to_k", "to_v", "to_out.0"]


def stable_diffusion(*, tiny: bool) -> Any:
    """Unless it is `tiny`, it has the sizes of version 1.5. It takes prompts as embeddings."""
    torch.manual_seed(0)
    width = 16 if tiny else 768
    small = {"layers_per_block": 1, "norm_num_groups": 4}
    unet: dict[str, Any] = {"sample_size": 64}
    vae: dict[str, Any] = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2}
    text = {"num_hidden_layers": 12, "num_attention_heads": 12, "vocab_size": 49408}
    if tiny:
        unet = small | {
            "sample_size": 8,
            "block_out_channels": (16,),
            "down_block_types": ("DownBlock2D",),
            "up_block_types": ("UpBlock2D",),
            "attention_head_dim": 2,
        }
        vae = small | {"block_out_channels": (8,), "mid_block_add_attention": False}
        text = {"num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 100}
    levels = len(vae["block_out_channels"])
    config = transformers.CLIPTextConfig(
        hidden_size=width, intermediate_size=4 * width, bos_token_id=0, eos_token_id=1, **text
    )
    pipeline = diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(cross_attention_dim=width, **unet).eval(),
        vae=diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * levels,
            up_block_types=("UpDecoderBlock2D",) * levels,
            **vae,
        ).eval(),
        text_encoder=transformers.CLIPTextModel(config).eval(),
        scheduler=diffusers.DDIMScheduler(clip_sample=False, steps_offset=1),
        tokenizer=None,
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@torch.no_grad()  # type: ignore[untyped-decorator]
def draw(pipeline: Any, steps: int, **settings: Any) -> Any:
    """One image of a seeded prompt, with guidance."""
    random = torch.Generator().manual_seed(0)
    ids = torch.randint(pipeline.text_encoder.config.vocab_size, (2, TOKENS), generator=random)
    prompt, negative = pipeline.text_encoder(ids.to(pipeline.device))[0].chunk(2)
    return pipeline(
        prompt_embeds=prompt,
        negative_prompt_embeds=negative,
        num_inference_steps=steps,
        generator=random,
        output_type="pt",
        **settings,
    ).images


def write_lora(unet: Any, folder: Path, rank: int, targets: list[str] = _ATTENTION) -> None:
    """As diffusers saves one, with an alpha that is not the rank."""
    torch.manual_seed(rank)
    with torch.device("meta"):
        shell = type(unet).from_config(unet.config)
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
    shell.add_adapter(config)
    shapes = peft.get_peft_model_state_dict(shell)
    diffusers.StableDiffusionPipeline.save_lora_weights(
        folder,
        unet_lora_layers={
            name: torch.randn(x.shape) / x[0].numel() ** 0.5 for name, x in shapes.items()
        },
        unet_lora_adapter_metadata=config.to_dict(),
    )
