"""Real architectures with seeded weights, so that nothing has to be downloaded."""

from networks import audio, diffusion, images, scenes, sequences, text
from networks.network import Inputs, LanguageModel, Network, WithStaticCache, export

__all__ = [
    "NETWORKS",
    "SMALL",
    "STANDARD",
    "Inputs",
    "LanguageModel",
    "Network",
    "WithStaticCache",
    "export",
]

NETWORKS = (
    images.NETWORKS
    | scenes.NETWORKS
    | diffusion.NETWORKS
    | text.NETWORKS
    | audio.NETWORKS
    | sequences.NETWORKS
)

STANDARD = {
    name: NETWORKS[name] for name in ("resnet50", "efficientnet-b0", "vit-b16", "bert-base", "gpt2")
}

# Networks that are made for CPUs.
SMALL = scenes.SMALL | audio.SMALL | sequences.SMALL
