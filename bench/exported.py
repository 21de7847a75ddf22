"""How long a call takes of models that need Offramp's own export, beside eager PyTorch.

    python bench/exported.py [--cases mask_rcnn lstm] [--options '{}']

One program serves both sizes of a case. The weights are seeded, so detectors keep all their boxes.
It uses the GPU if there is one.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torchvision.models import detection, resnet50

import offramp
from mathematics import DEVICE, microseconds


@dataclass(frozen=True)
class Case:
    create: Callable[[], Any]
    small: tuple[int, ...]
    large: tuple[int, ...]
    call: Callable[[Any, Tensor], Any] = lambda model, x: model(x)


class Adapted(nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.model, self.call = case.create(), case.call

    def forward(self, x: Tensor) -> Any:
        return self.call(self.model, x)


def detector(create: Callable[..., Any], **options: float) -> Case:
    sizes = (3, 240, 320), (3, 800, 1216)
    return Case(lambda: create(weights_backbone=None, **options), *sizes, lambda m, x: m([x]))


def capped_causal(_: Any, x: Tensor) -> Any:
    x, length = x.half(), x.shape[2]
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, length, length, x.device)
    return flex_attention(x, x, x, lambda score, *_: 30 * torch.tanh(score / 30), mask)


CASES = {
    "resnet": Case(resnet50, (1, 3, 97, 131), (8, 3, 500, 667)),
    "lstm": Case(lambda: nn.LSTM(256, 256, 2), (16, 1, 256), (512, 32, 256)),
    "mamba": Case(
        lambda: transformers.MambaModel(transformers.MambaConfig(num_hidden_layers=4)),
        (1, 16, 768),
        (4, 512, 768),
        lambda model, x: model(inputs_embeds=x, use_cache=False).last_hidden_state,
    ),
    "flex_attention": Case(nn.Identity, (1, 16, 128, 64), (4, 16, 2048, 64), capped_causal),
    "mask_rcnn": detector(detection.maskrcnn_resnet50_fpn, box_score_thresh=0),
    "keypoint_rcnn": detector(detection.keypointrcnn_resnet50_fpn, box_score_thresh=0),
    "retinanet": detector(detection.retinanet_resnet50_fpn, score_thresh=0),
    "ssd": detector(detection.ssd300_vgg16),
}


@torch.no_grad()  # type: ignore[untyped-decorator]
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--options", type=json.loads, default={})
    arguments = parser.parse_args()
    print("| Case | Input | Eager, us | Offramp, us |\n| --- | --- | --- | --- |")
    for name in arguments.cases:
        torch.manual_seed(0)
        case = CASES[name]
        model = Adapted(case).to(DEVICE).eval()
        inputs = [torch.rand(shape, device=DEVICE) for shape in (case.small, case.large)]
        shapes = {"x": (case.small, case.large, case.large)}
        program = offramp.compile(
            model, example_inputs=inputs[0], shapes=shapes, **arguments.options
        )
        for x in inputs:
            times = " | ".join(f"{microseconds(each, x):.0f}" for each in (model, program))
            print(f"| {name} | {list(x.shape)} | {times} |", flush=True)


if __name__ == "__main__":
    main()
