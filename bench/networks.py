"""Real architectures with seeded weights, so that nothing has to be downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Network:
    create: Callable[[], Any]
    draw_input: Callable[[int], Any]

    def module(self) -> Any:
        torch.manual_seed(0)
        return self.create().eval().requires_grad_(False)

    def input(self, batch: int, dtype: Any) -> Any:
        torch.manual_seed(batch)
        x = self.draw_input(batch)
        return x.to(dtype) if x.is_floating_point() else x


def _resnet50() -> Any:
    import timm

    # As initialised, each residual branch would give zero, and batch norm would do nothing.
    module = timm.create_model("resnet50", zero_init_last=False)
    for name, part in module.named_modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = None
            torch.nn.init.constant_(part.weight, 0.2 if name.endswith("bn3") else 1)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    return module


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Any) -> Any:
        return self.model(input_ids=tokens).last_hidden_state


def _bert_base() -> Any:
    import transformers

    return _Encoder(transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False))


NETWORKS = {
    "resnet50": Network(_resnet50, lambda batch: torch.randn(batch, 3, 224, 224)),
    "bert-base": Network(_bert_base, lambda batch: torch.randint(30000, (batch, 128))),
}


def export(module: Any, x: Any, path: Path, dynamic: dict[int, str] | None = None) -> None:
    """Writes an ONNX file whose input is "x" and whose output is "y"."""
    torch.onnx.export(
        module,
        (x,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=(dynamic,) if dynamic else None,
        external_data=False,
        verbose=False,
    )
