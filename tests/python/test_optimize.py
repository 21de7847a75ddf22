"""`offramp.optimize` on modules."""

import copy
import gc
import inspect
import io
import pickle
import weakref

import peft
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import offramp
from offramp._optimize import frames
from support import checks
from support.optimized import (
    DEVICE,
    no_compile,
    no_product_in_pytorch,
    nodes_of,
    pair,
    reasons_of,
)

pytestmark = pytest.mark.filterwarnings("error:Offramp leaves")


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(16, 32), nn.Linear(16, 32), nn.Linear(32, 16)
        self.eval()

    def forward(self, x, shift=0.0):
        return self.down(self.gate(x).sigmoid() * self.up(x)) + shift

    def decode(self, x):
        return self.down(x)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(16, 16), function
        self.eval()

    def forward(self, x, *rest):
        return self.function(self.layer, x, *rest)


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def floats(*shape):
    return torch.randn(shape, device=DEVICE)


def agree(fast, eager, *args):
    assert_close(fast(*args), eager(*args), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def gated():
    fast, eager = pair(Gated())
    with torch.no_grad():
        fast(floats(2, 2, 16))
    return fast, eager


def test_one_graph_serves_all_sizes(gated):
    with no_product_in_pytorch(gated[0]):
        gated[0](floats(3, 7, 16))
    with no_compile(gated[0]):
        agree(*gated, floats(5, 40, 16))


def test_the_module_keeps_its_class_and_its_signature(gated):
    fast, eager = gated
    assert type(fast) is Gated
    assert inspect.signature(fast.forward) == inspect.signature(eager.forward)
    assert repr(fast) == repr(eager)


def test_weights_that_read_one_tensor_are_one_product_and_lie_together(gated):
    fast, _ = gated
    report = offramp.reports(fast)[0].to_dict()
    assert [x["op"] for x in report["nodes"]].count("matmul") == 2
    assert report["weight_bytes"] < 64
    assert fast.up.weight.data_ptr() == fast.gate.weight.data_ptr() + fast.gate.weight.nbytes


def test_repacked_weights_are_saved_as_before(gated):
    fast, eager = gated
    assert safetensors.torch.save(fast.state_dict()) == safetensors.torch.save(eager.state_dict())
    torch.save(fast.state_dict(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in loaded.values())


WRITES = {
    "in_place": lambda x: x.up.weight.mul_(2),
    "data": lambda x: x.gate.bias.data.add_(1),
    "dlpack": lambda x: torch.from_dlpack(x.up.weight.detach()).neg_(),
    "new_data": lambda x: setattr(x.up.weight, "data", x.up.weight.data.flip(0)),
    "load": lambda x: x.load_state_dict({k: v + 1 for k, v in x.state_dict().items()}),
    "assign": lambda x: x.load_state_dict(
        {k: v / 3 for k, v in x.state_dict().items()}, assign=True
    ),
    "no_gradients": lambda x: x.requires_grad_(False),
    "gradients": lambda x: x.requires_grad_(True),
}


@pytest.mark.parametrize("write", WRITES)
def test_other_weights_need_no_compile(gated, write):
    for module in gated:
        WRITES[write](module)
    with no_compile(gated[0]):
        agree(*gated, floats(2, 3, 16))


def test_a_weight_that_something_else_views_is_not_moved(gated):
    fast, eager = gated
    fast.up.weight.data = view = fast.up.weight.data.clone()
    for _ in range(2):
        view.mul_(2)
        eager.up.weight.mul_(2)
        agree(fast, eager, floats(2, 3, 16))


def test_other_methods_run_compiled_children(gated):
    fast, eager = gated
    assert_close(fast.decode(x := floats(2, 32)), eager.decode(x))
    with no_product_in_pytorch(fast):
        fast.decode(floats(5, 32))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_optimized_and_has_weights_of_its_own(gated, duplicate):
    other = duplicate(gated[0])
    assert offramp.reports(other) == []
    other.down.weight.zero_()
    assert_close(other(floats(2, 16)), other.down.bias.expand(2, 16))
    assert len(offramp.reports(other)) == 1
    agree(*gated, floats(2, 3, 16))


def test_an_optimized_module_still_compiles_as_a_snapshot(gated):
    x = floats(2, 16)
    with no_compile(gated[0]):
        agree(offramp.compile(gated[0], example_inputs=(x,)), gated[1], x)


def test_it_converts_takes_hooks_trains_and_is_freed():
    fast, eager = pair(Gated())
    agree(fast, eager, x := floats(2, 16))
    agree(fast.double(), eager.double(), x := x.double())

    for module in fast, eager:
        module.up.register_forward_hook(lambda part, args, result: result + 1)
        module.register_forward_pre_hook(lambda part, args: args[0] * 2)
    agree(fast, eager, x)

    with torch.enable_grad(), no_compile(fast):
        for module in fast, eager:
            module.train()(x).sum().backward()
    assert_close(fast.up.weight.grad, eager.up.weight.grad)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        assert fast.eval()(x).requires_grad

    weight = weakref.ref(fast.up.weight)
    del fast, module
    gc.collect()
    assert weight() is None


def test_the_cache_serves_a_module_with_other_weights(tmp_path):
    for is_known in False, True:
        fast, eager = pair(Gated(), cache_dir=tmp_path)
        agree(fast, eager, floats(2, 16))
        assert offramp.reports(fast)[0].to_dict()["from_cache"] == is_known


def test_a_lora_that_was_there_before_is_hidden_too():
    config = peft.LoraConfig(target_modules=["up"], init_lora_weights=False)
    fast, eager = pair(peft.get_peft_model(Gated(), config).eval())
    agree(fast, eager, x := floats(2, 16))
    with no_compile(fast):
        for change in lambda x: x.merge_adapter(), lambda x: x.unmerge_adapter():
            change(fast)
            agree(fast, eager, x)
        agree(fast.unload(), eager.unload(), x)


def test_a_number_becomes_dynamic_once_it_changes():
    fast, eager = pair(Gated())
    for shift in 1.5, 2.5:
        agree(fast, eager, floats(2, 16), shift)
    with no_compile(fast):
        agree(fast, eager, floats(2, 16), 3.5)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_is_compiled_for_all_lengths(kind):
    fast, eager = pair(kind(4, 8, batch_first=True, bidirectional=True).eval())
    agree(fast, eager, floats(2, 5, 4))
    with no_compile(fast):
        agree(fast, eager, floats(3, 9, 4))
    assert not reasons_of(fast)


def test_a_call_that_raises_leaves_no_trace():
    fast, eager = pair(Gated())
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        fast(floats(2, 5))
    agree(fast, eager, floats(2, 16))
    assert len(offramp.reports(fast)) == 1
    assert not reasons_of(fast)


def test_what_stays_in_pytorch_is_reported():
    fast, eager = pair(Calls(lambda layer, x: layer(x) if x.sum() > 0 else -layer(x)))
    agree(fast, eager, floats(2, 16))
    (reason,) = set(reasons_of(fast))
    assert "Data-dependent branching" in reason
    assert any("stays in PyTorch" in repr(report) for report in offramp.reports(fast))
    assert "matmul" in [x["op"] for x in nodes_of(fast)]


class StopsEarly(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
            if x.max() > 100:
                break
        return x


def test_the_layers_in_a_loop_that_cannot_be_traced_are_compiled():
    for _ in range(2):  # Dynamo gives up on a function once.
        fast, eager = pair(StopsEarly())
        for _ in range(2):
            agree(fast, eager, floats(2, 4))
        with no_product_in_pytorch(fast):
            fast(floats(3, 4))


def test_a_part_in_torchscript_is_left_to_pytorch():
    script = torch.jit.script(nn.Sequential(nn.Linear(4, 4)))
    fast, eager = pair(nn.Sequential(nn.Linear(4, 4), script).eval())
    agree(fast, eager, floats(2, 4))
    assert reasons_of(fast)


def test_running_out_of_recompiles_is_not_silent(monkeypatch):
    monkeypatch.setattr(frames, "_MAX_VERSIONS", 1)
    fast, eager = pair(Calls(lambda layer, x, name: getattr(x, name)()))
    with torch._dynamo.config.patch(recompile_limit=1):
        agree(fast, eager, floats(2), "sin")
        with pytest.warns(UserWarning, match="changed too often"):
            agree(fast, eager, floats(2), "cos")
    assert "changed too often" in reasons_of(fast)[0]


def test_a_quantized_precision_packs_a_copy():
    fast, eager = pair(nn.Sequential(nn.Linear(64, 64)).eval(), precision="int8")
    x = floats(2, 64)
    assert checks.relative_error(fast(x).cpu().numpy(), eager(x).cpu().numpy()) < 0.02
    assert offramp.reports(fast)[0].to_dict()["quantized"]


def test_refusals():
    with pytest.raises(offramp.Error, match="takes a PyTorch module"):
        offramp.optimize("model.onnx")
    with pytest.raises(offramp.Error, match="has not been given"):
        offramp.reports(Gated())
    with pytest.raises(offramp.Error, match="compiled already"):
        offramp.optimize(torch.compile(Gated(), backend="eager"))
    for options in {"speed": 3}, {"shapes": {}}, {"max_batch": 0}, {"freeze": "yes"}:
        with pytest.raises(offramp.OptionError, match=next(iter(options))):
            offramp.optimize(module := Gated(), **options)
        assert "forward" not in vars(module)
