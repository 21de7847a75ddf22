"""A refit adds a LoRA to a program's weights, as PEFT and diffusers would."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

import offramp
from support import command

X = torch.arange(24).view(2, 3, 4) % 7


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(7, 6)
        self.filter = nn.Conv2d(3, 4, 3, padding=1)
        self.block = nn.ModuleDict({"to_q": nn.Linear(6, 8), "square": Conv1D(8, 8)})
        self.head = nn.Linear(8, 5)
        self.eval()

    def forward(self, x):
        return self.head(self.block.square(self.block.to_q(self.filter(self.table(x)))))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("lora") / "base.ofr"
    offramp.compile(Network(), example_inputs=(X,), refittable=True).save(path)
    return path


def saved_by_peft(folder, **settings):
    """Gives what the adapted model computes."""
    settings = {"r": 2, "lora_alpha": 5, "target_modules": ["to_q"]} | settings
    model = peft.get_peft_model(Network(), peft.LoraConfig(**settings)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * torch.randn_like(weight) / 3
        model.save_pretrained(folder)
        return model(X)


def refitted(stored, weights):
    program = offramp.load(stored)
    program.refit(weights)
    return program(X)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["to_q", "filter", "table"], "modules_to_save": ["head"]},
        {"target_modules": ["square"], "fan_in_fan_out": True},
        {"target_modules": ["to_q", "head"], "use_rslora": True, "alpha_pattern": {"to_q": 1}},
        {"target_modules": ["to_q", "head"], "rank_pattern": {"head": 3}},
    ],
    ids=["kinds", "transposed", "alphas", "ranks"],
)
def test_peft(stored, tmp_path, settings):
    expected = saved_by_peft(tmp_path, **settings)
    assert_close(refitted(stored, tmp_path), expected, rtol=1e-4, atol=1e-4)


def test_the_command(stored, tmp_path):
    expected = saved_by_peft(tmp_path)
    file = tmp_path / "adapter_model.safetensors"
    command.succeeds("refit", stored, file, "-o", tmp_path / "new.ofr")
    assert_close(offramp.load(tmp_path / "new.ofr")(X), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("down", "up", "alpha"),
    [
        ("unet.block.to_q.lora_A.weight", "unet.block.to_q.lora_B.weight", None),
        ("unet.block.to_q.lora.down.weight", "unet.block.to_q.lora.up.weight", None),
        (
            "lora_unet_block_to_q.lora_down.weight",
            "lora_unet_block_to_q.lora_up.weight",
            "lora_unet_block_to_q.alpha",
        ),
    ],
)
def test_the_spellings_that_diffusers_reads(stored, tmp_path, down, up, alpha):
    expected = saved_by_peft(tmp_path / "peft")
    factors = [x for _, x in sorted(load_file(tmp_path / "peft/adapter_model.safetensors").items())]
    tensors = dict(zip((down, up), factors, strict=True))
    tensors |= {f"text_encoder.fc1.lora_{x}.weight": torch.ones(2, 2) for x in "AB"}
    metadata = {} if alpha else {"lora_adapter_metadata": json.dumps({"unet.lora_alpha": 5})}
    tensors |= {alpha: torch.tensor(5.0)} if alpha else {}
    save_file(tensors, tmp_path / "pytorch_lora_weights.safetensors", metadata)
    assert_close(refitted(stored, tmp_path), expected, rtol=1e-4, atol=1e-4)


def test_what_cannot_be_added_is_refused(stored, tmp_path):
    saved_by_peft(tmp_path, use_dora=True)
    with pytest.raises(offramp.Error, match="use_dora"):
        refitted(stored, tmp_path)
    saved_by_peft(tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    with pytest.raises(offramp.Error, match="scale is not known"):
        refitted(stored, tmp_path)
    for weights, message in (
        ({"head.lora_A.weight": torch.ones(2, 8)}, "not its other factor"),
        ({f"head.lora_{x}.weight": torch.ones(2, 3) for x in "AB"}, "cannot be multiplied"),
        ({f"head.lora_{x}.weight": torch.ones(2, 2) for x in "AB"}, "no such weight"),
    ):
        with pytest.raises(offramp.Error, match=message):
            refitted(stored, weights)
