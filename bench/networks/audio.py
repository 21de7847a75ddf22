"""Networks that hear or speak. The small ones take a stream, a frame at a call."""

import itertools
from typing import Any

import torch
from torch import nn

from networks.network import Inputs, Network
from networks.parts import Encoder, noise, stirred

_SAMPLES_A_SECOND = 16000


def _whisper_encoder(width: int, layers: int) -> Any:
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    config = WhisperConfig(
        d_model=width,
        encoder_layers=layers,
        encoder_attention_heads=width // 64,
        encoder_ffn_dim=4 * width,
        decoder_attention_heads=width // 64,
    )
    return Encoder(WhisperEncoder(config))


def _wav2vec2() -> Any:
    import transformers

    return Encoder(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()))


def _hifigan() -> Any:
    import transformers

    config = transformers.SpeechT5HifiGanConfig(normalize_before=False, initializer_range=0.02)
    return stirred(transformers.SpeechT5HifiGan(config))


class _VoiceDetector(nn.Module):  # type: ignore[misc]
    """A spectrum of 32 ms, a few convolutions and one step of an LSTM."""

    def __init__(self) -> None:
        super().__init__()
        self.spectrum = nn.Conv1d(1, 2 * 129, 256, 128, bias=False)
        layers = []
        for (inputs, outputs), stride in zip(
            itertools.pairwise([129, 128, 64, 64, 128]), [1, 2, 2, 1], strict=True
        ):
            layers += [nn.Conv1d(inputs, outputs, 3, stride, padding=1), nn.ReLU()]
        self.encoder = nn.Sequential(*layers)
        self.memory = nn.LSTM(128, 128)
        self.score = nn.Linear(128, 1)

    def forward(self, x: Any, state: Any) -> Any:
        padded = nn.functional.pad(x[:, None], (0, 64), "reflect")
        real, imaginary = self.spectrum(padded).chunk(2, 1)
        features = self.encoder((real**2 + imaginary**2).sqrt()).permute(2, 0, 1)
        y, following = self.memory(features, (state[:1], state[1:]))
        return self.score(y.relu()).sigmoid(), torch.cat(following)


class _Denoiser(nn.Module):  # type: ignore[misc]
    """Two layers of GRUs give a gain for each frequency."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(161, 256)
        self.memory = nn.GRU(256, 256, 2)
        self.gains = nn.Sequential(nn.Linear(256, 384), nn.ReLU(), nn.Linear(384, 161))

    def forward(self, x: Any, state: Any) -> Any:
        y, following = self.memory(self.embed((x * x + 1e-6).log())[None], state)
        return x * self.gains(y[0]).sigmoid(), following


class _KeywordSpotter(nn.Module):  # type: ignore[misc]
    """Causal depthwise convolutions, each of which keeps its last frames."""

    def __init__(self, layers: int = 6, width: int = 96) -> None:
        super().__init__()
        self.embed = nn.Conv1d(40, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv1d(width, width, 8, groups=width), nn.Conv1d(width, width, 1))
            for _ in range(layers)
        )
        self.words = nn.Linear(width, 35)

    def forward(self, x: Any, state: Any) -> Any:
        x, following = self.embed(x), []
        for layer, block in enumerate(self.blocks):
            seen = torch.cat([state[layer], x], -1)
            following.append(seen[..., -7:])
            x = x + block(seen).relu()
        return self.words(x.mean(-1)).softmax(-1), torch.stack(following)


def _with_state(frame: tuple[int, ...], parts: int, *state: int) -> Any:
    def draw(batch: int) -> Inputs:
        return torch.randn(batch, *frame), torch.randn(parts, batch, *state)

    return draw


NETWORKS = {
    "whisper-encoder": Network(lambda: _whisper_encoder(768, 12), noise(80, 3000), (1,)),
    "wav2vec2": Network(_wav2vec2, noise(10 * _SAMPLES_A_SECOND), (8,)),
    "hifigan": Network(_hifigan, noise(500, 80), (4,)),
}

SMALL = {
    "whisper-tiny-encoder": Network(lambda: _whisper_encoder(384, 4), noise(80, 3000), (1,)),
    "voice-detector": Network(_VoiceDetector, _with_state((576,), 2, 128), (1,)),
    "denoiser": Network(_Denoiser, _with_state((161,), 2, 256), (1,)),
    "keyword-spotter": Network(_KeywordSpotter, _with_state((40, 4), 6, 96, 7), (1,)),
}
