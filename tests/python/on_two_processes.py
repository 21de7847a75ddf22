"""Run by torchrun: tensor-parallel models against what they give in eager PyTorch."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import offramp

GPUS = torch.cuda.device_count() >= 2
DEVICE = "cuda" if GPUS else "cpu"
OPTIONS = {} if GPUS else {"backends": ["onednn"]}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        heads = (
            f(x).unflatten(2, (-1, 4)).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.up(x).relu())


class ByHand(nn.Module):
    """Each process needs the results in another order, and only one needs the last."""

    def forward(self, x):
        total, largest, unused = x.sin(), x.cos(), x + 1
        dist.all_reduce(total)
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        gathered = collectives.all_gather_tensor(x, 0, dist.group.WORLD)
        dist.all_reduce(unused)
        if dist.get_rank() == 0:
            return gathered * 2, largest + 1, total + unused
        return total + 1, largest * 2, gathered + 1


def in_pytorch(program):
    return [node for node in program.report.to_dict()["nodes"] if node["backend"] == "pytorch"]


def sharded_weights():
    torch.manual_seed(0)
    model = Block().to(DEVICE).eval()
    inputs = [torch.randn(*sizes, 16, device=DEVICE) for sizes in ((1, 5), (3, 7), (2, 1))]
    expected = [model(x) for x in inputs]
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel() for name in ("out", "down")}
    parallelize_module(model, init_device_mesh(DEVICE, (2,)), plan)

    shapes = {"x": ([1, 1, 16], [2, 8, 16], [4, 32, 16])}
    program = offramp.compile(model, example_inputs=inputs[0], shapes=shapes, **OPTIONS)
    assert len(in_pytorch(program)) == 2
    assert isinstance(model.up.weight, DTensor)
    assert_close([program(x) for x in inputs], expected)
    compiled = torch.compile(
        model, backend="offramp", options={"on_report": (reports := []).append, **OPTIONS}
    )
    assert_close(compiled(inputs[1]), expected[1])
    assert len(reports) == 1


def collectives_by_hand():
    x = torch.arange(6.0, device=DEVICE) + dist.get_rank()
    program = offramp.compile(ByHand(), example_inputs=x, **OPTIONS)
    assert len(in_pytorch(program)) == 4
    for scale in 1, 2:
        assert_close(program(x * scale), ByHand()(x * scale))


if __name__ == "__main__":
    dist.init_process_group("nccl" if GPUS else "gloo")
    if GPUS:
        torch.cuda.set_device(dist.get_rank())
    with torch.no_grad():
        sharded_weights()
        collectives_by_hand()
    dist.destroy_process_group()
    sys.stdout.write("matched\n")
