"""The parts of diffusion pipelines, from diffusers."""

from typing import Any

import torch

from networks.network import Inputs, Network
from networks.parts import Called, noise, stirred

_PATCHES = 64  # Along each side of an image of 1,024 pixels.
_PROMPT = 512


def _unet() -> Any:
    import diffusers

    model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return Called(stirred(model), lambda net, *inputs: net(*inputs).sample)


def _unet_inputs(batch: int) -> Inputs:
    return torch.randn(batch, 4, 64, 64), torch.tensor([500]), torch.randn(batch, 77, 768)


def _vae_decoder() -> Any:
    from diffusers.models.autoencoders.vae import Decoder

    blocks = ("UpDecoderBlock2D",) * 4
    return stirred(Decoder(4, 3, blocks, (128, 256, 512, 512), layers_per_block=2))


def _flux_step(model: Any, image: Any, prompt: Any, pooled: Any, time: Any, places: Any) -> Any:
    return model(image, prompt, pooled, time, places[_PROMPT:], places[:_PROMPT]).sample


def _flux_blocks() -> Any:
    import diffusers

    model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=2)
    return Called(stirred(model), _flux_step)


def _flux_inputs(batch: int) -> Inputs:
    side = torch.arange(_PATCHES, dtype=torch.float32)
    places = torch.cartesian_prod(torch.zeros(1), side, side)
    return (
        torch.randn(batch, len(places), 64),
        torch.randn(batch, _PROMPT, 4096),
        torch.randn(batch, 768),
        torch.full((batch,), 0.5),
        torch.cat([torch.zeros(_PROMPT, 3), places]),
    )


NETWORKS = {
    "sd-unet": Network(_unet, _unet_inputs, (2,)),
    "sd-vae-decoder": Network(_vae_decoder, noise(4, 64, 64), (1,)),
    "flux-blocks": Network(_flux_blocks, _flux_inputs, (1,)),
}
