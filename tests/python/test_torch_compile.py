"""The back end of torch.compile."""

import gc
import importlib.metadata
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

import offramp
from offramp._torch.dynamo import backend
from support import checks, emulator

DEVICE = "cuda" if checks.HAS_GPU else "cpu"
BACKENDS = ["tensorrt", "cuda"] if checks.HAS_GPU else ["onednn"]

# A graph that is left to PyTorch must not pass for one that was compiled.
pytestmark = pytest.mark.filterwarnings("error:Offramp leaves a")


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(model, dynamic=None, **options):
    """Also gives a list, which gains the report of each compilation."""
    reports = []
    options |= {"on_report": reports.append}
    return torch.compile(model, backend=backend, dynamic=dynamic, options=options), reports


def layers():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 4)).to(DEVICE).eval()


def floats(*shape):
    return torch.randn(shape, device=DEVICE)


def copies_in(call):
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True
    ) as profile:
        call()
    return sum(event.name == "aten::copy_" for event in profile.events())


def assert_each_is_one_engine(reports, count):
    assert [checks.backends_of(report) for report in reports] == [["tensorrt"]] * count
    assert all(report.to_dict()["regions"][0]["engine_bytes"] > 0 for report in reports)


BY_NAME = """
import sys, torch
assert "offramp" not in sys.modules
reports = []
function = torch.compile(lambda x: x + 1, backend="offramp", options={"on_report": reports.append})
assert function(torch.zeros(2)).tolist() == [1, 1] and len(reports) == 1
"""


@pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="offramp")),
    reason="the package is not installed, so it has no entry point",
)
def test_it_is_found_by_name_with_no_import():
    subprocess.run([sys.executable, "-c", BY_NAME], check=True)


def test_each_side_of_a_graph_break_is_an_engine():
    first, second = layers(), nn.Linear(4, 2).to(DEVICE)

    def model(x):
        hidden = first(x)
        torch._dynamo.graph_break()
        return second(hidden).softmax(-1)

    fast, reports = compiled(model, **checks.TENSORRT)
    for x in floats(3, 5, 8):
        assert_close(fast(x), model(x))
    assert_each_is_one_engine(reports, 2)


def test_dynamic_sizes_share_one_engine():
    layer = layers()

    def model(x):
        return layer(x).flatten(0, 1) * x.shape[1], x.shape[0] + 1

    fast, reports = compiled(model, dynamic=True, **checks.TENSORRT)
    for x in (floats(3, 5, 8), floats(7, 2, 8), floats(4, 4, 8)):
        assert_close(fast(x), model(x))
    assert_each_is_one_engine(reports, 1)


def test_the_range_that_mark_dynamic_states_is_the_programs(tmp_path):
    model, x = layers(), floats(4, 8)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=48)
    fast, reports = compiled(model, dump_dir=tmp_path)
    for given in (x, floats(48, 8)):
        assert_close(fast(given), model(given))
    assert len(reports) == 1
    assert "2..48" in min(tmp_path.iterdir()).read_text()


def test_numbers_that_vary_need_no_compilation_each():
    def model(x, start, scale):
        return x[start:].relu() * scale + start

    fast, reports = compiled(model)
    x = floats(12, 2)
    for start in range(2, 8):
        assert_close(fast(x, start, start / 4), model(x, start, start / 4))
    assert len(reports) == 2


def step_fused(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(model.parameters(), lr=0.5, fused=True).step()


@pytest.mark.parametrize("backend_name", BACKENDS)
def test_weights_are_read_where_they_lie_however_they_change(backend_name):
    model, x = layers(), floats(2, 8)
    # PyTorch sees no more of a write through this than of one by NumPy, CuPy or a CUDA graph.
    view = torch.from_dlpack(model[0].weight.detach())
    changes = [
        lambda _: view.neg_(),
        lambda model: torch._foreach_add_([weight.data for weight in model.parameters()], 1),
        lambda model: model[0].weight.mul_(-1.5),
        lambda model: model[2].weight.data[3, 5].add_(1),
        step_fused,
        lambda model: model.load_state_dict(layers().state_dict()),
        lambda model: setattr(model[2], "weight", nn.Parameter(floats(4, 8))),
        lambda model: setattr(model[2].bias, "data", floats(4)),
        lambda model: model.bfloat16().float(),
    ]
    fast, reports = compiled(model, backends=[backend_name])
    for change in [lambda _: None, *changes]:
        change(model)
        # On a GPU, the later calls replay a CUDA graph.
        for _ in range(4):
            assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    assert [checks.backends_of(report) for report in reports] == [[backend_name]]


SHIFT = torch.ones(2)


def test_attributes_globals_closures_and_arrays_may_change_too():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2))
            self.register_buffer("buffer", torch.ones(2))
            self.attribute = torch.ones(2)

        def forward(self, x):
            x = x * self.weight * self.buffer * self.attribute
            return x * closed * torch.from_numpy(array) + SHIFT

    model, x, closed, array = Model(), torch.ones(2), torch.ones(2), np.ones(2, np.float32)
    tensors = (model.weight, model.buffer, model.attribute, closed, SHIFT)
    views = [array, *(tensor.detach().numpy() for tensor in tensors)]
    fast, reports = compiled(model)
    for view in views:
        fast(x)
        view += 1
        assert_close(fast(x), model(x))
    assert len(reports) == 1


@pytest.mark.parametrize("backend_name", BACKENDS)
def test_weights_in_any_layout(backend_name):
    convolutions = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8)
    model = nn.Sequential(*convolutions, nn.ConvTranspose2d(8, 4, 2), nn.Linear(5, 6))
    model.to(DEVICE, memory_format=torch.channels_last).eval()
    model[5].weight.data = floats(5, 6).T
    model[5].bias.data = floats(12)[::2]
    model[0].bias.data = floats(9)[1:]
    x = floats(2, 4, 8, 8)
    fast, reports = compiled(model, backends=[backend_name])
    with torch.backends.cudnn.flags(enabled=False):
        for _ in range(4):
            assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
            torch._foreach_mul_([weight.data for weight in model.parameters()], 1.1)
        assert copies_in(lambda: fast(x)) == 1, "only the weight with gaps is copied"
    assert [checks.backends_of(report) for report in reports] == [[backend_name]]


def test_a_weight_may_move_within_a_storage_that_the_model_reads():
    model, storage, x = nn.Module(), floats(12), floats(2)
    model.register_buffer("part", storage[:8])
    model.forward = lambda x: x + model.part.as_strided((2,), (1,), 5)
    fast, _ = compiled(model)
    assert_close(fast(x), model(x))
    model.part = storage[4:]
    with pytest.warns(UserWarning, match="leaves a call to PyTorch"):
        assert_close(fast(x), model(x))


def test_the_statistics_that_a_norm_gathers_in_training_are_used():
    model, x = nn.Sequential(nn.BatchNorm1d(8)).to(DEVICE), floats(4, 8)
    fast, _ = compiled(lambda x: model(x), backends=["reference"])
    for _ in range(4):
        model.eval()
        assert_close(fast(x), model(x))
        model.train()(x + 3)


@pytest.mark.parametrize(("freeze", "count"), [(False, 1), (True, 2)])
def test_modules_of_one_class_keep_their_own_weights_and_can_be_collected(freeze, count):
    fast, reports = compiled(lambda model, x: model(x), freeze=freeze)
    models, x = [layers(), layers()], floats(2, 8)
    for index in (0, 1, 0, 1, 1, 1, 1, 0):
        assert_close(fast(models[index], x), models[index](x))
    assert len(reports) == count
    weight = weakref.ref(models.pop(0)[0].weight)
    gc.collect()
    assert weight() is None


def test_weights_made_in_inference_mode_may_change_too():
    with torch.inference_mode():
        model, x = layers(), floats(2, 8)
        fast, reports = compiled(model)
        fast(x)
        model[2].bias.add_(1)
        assert_close(fast(x), model(x))
    assert len(reports) == 1


@pytest.mark.parametrize(
    ("switch", "options", "inputs"),
    [(False, {}, 5), (False, {"freeze": True}, 1), (True, {}, 1), (True, {"freeze": False}, 5)],
)
def test_weights_are_constants_only_on_request(switch, options, inputs):
    model, x = layers(), floats(2, 8)
    with torch._inductor.config.patch(freezing=switch):
        fast, reports = compiled(model, backends=["reference"], **options)
        assert_close(fast(x), model(x))
    assert len(reports[0].to_dict()["inputs"]) == inputs


def test_a_frozen_weight_that_changes_is_compiled_in_again_and_then_becomes_an_input():
    model, x = layers(), floats(2, 8)
    fast, reports = compiled(model, freeze=True, **checks.TENSORRT)
    counts = []
    for _ in range(5):
        assert_close(fast(x), model(x))
        assert_close(fast(x), model(x))
        counts.append(len(reports))
        model[0].weight.mul_(-1.5)
    assert counts == [1, 2, 3, 3, 3]
    assert_each_is_one_engine(reports, 3)
    model[2].weight.data = floats(4, 8)
    assert_close(fast(x), model(x))


def memory_for_two_frozen_graphs():
    model = nn.Sequential(nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 512)).requires_grad_(False)
    fast, reports = compiled(model, dynamic=False, freeze=True, backends=["cuda"])
    uses = [emulator.memory_in_use()]
    for rows in (2, 3):
        assert_close(fast(x := torch.randn(rows, 512)), model(x), rtol=1e-4, atol=1e-4)
        uses.append(emulator.memory_in_use())
    assert [checks.backends_of(report) for report in reports] == [["cuda"]] * 2
    return np.diff(uses) / sum(weight.nbytes for weight in model.parameters())


def test_the_frozen_graphs_of_one_module_hold_its_weights_once():
    assert emulator.emulated(memory_for_two_frozen_graphs) == pytest.approx([1, 0], abs=0.05)


@pytest.mark.parametrize("precision", ["int8", "fp8", "int4", "fp4"])
def test_a_quantized_precision_needs_freeze(precision):
    with pytest.raises(Exception, match=f"{precision} needs freeze"):
        compiled(layers(), precision=precision)[0](floats(2, 8))


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"precision": "int8", "freeze": True}])
def test_samples_hold_only_the_models_inputs(options):
    model, x = layers(), floats(2, 8)
    fast, reports = compiled(model, samples=[{"inputs_0": x}], **options)
    assert_close(fast(x), model(x), rtol=0, atol=0.05)
    assert reports[0].to_dict()["precision"] == options["precision"]


@pytest.mark.parametrize("scale", [1, 3e4, 1e6], ids=["plain", "large product", "large weights"])
def test_fp16_is_probed_on_the_real_weights(scale):
    model, x = layers(), floats(2, 8) * 8
    model[0].weight.mul_(scale)
    model[2].weight.div_(scale)
    fast, reports = compiled(model, precision="fp16")
    assert_close(fast(x), model(x), rtol=0, atol=0.01 * model(x).abs().max())
    assert bool(reports[0].to_dict()["kept_in_fp32"]) == (scale > 1)


def test_weights_that_come_to_overflow_fp16_are_an_error():
    model, x = layers(), floats(2, 8)
    fast, _ = compiled(model, precision="fp16", checked=True)
    fast(x)
    model[0].weight.data.mul_(1e6)
    with pytest.raises(offramp.Error, match="fp16"):
        fast(x)


def test_a_call_that_needs_gradients_is_left_to_pytorch():
    model, x = layers(), floats(2, 8)
    fast, reports = compiled(model)
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="needs gradients"):
            ours = torch.autograd.grad(fast(x).sum(), model[0].weight)
        assert_close(ours, torch.autograd.grad(model(x).sum(), model[0].weight))
    assert reports == []
    assert_close(fast(x), model(x))
    assert len(reports) == 1


def test_writes_to_buffers_and_inputs_happen():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2, device=DEVICE))

        def forward(self, x):
            self.total.add_(x)
            x.mul_(2)
            return self.total + 0

    model, x = Counter(), torch.ones(2, device=DEVICE)
    fast, reports = compiled(model)
    assert [fast(x)[0].item() for _ in range(3)] == [1, 3, 7]
    assert (model.total[0], x[0], len(reports)) == (7, 8, 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_the_strides_and_the_aliases_that_they_have_in_pytorch(dynamic):
    def model(x):
        y = x.T + 1
        return y, y[1:, ::2], x[1:].T

    fast, reports = compiled(model, dynamic=dynamic)
    x = floats(5, 7)
    ours = fast(x)
    assert_close(ours, model(x), check_stride=True)
    assert ours[1].data_ptr() == ours[0][1:].data_ptr()
    assert ours[2].data_ptr() == x[1:].data_ptr()
    assert len(reports) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_images_that_are_channels_last_go_in_and_out_with_no_copy(dynamic):
    model = nn.Conv2d(4, 8, 3).to(DEVICE, memory_format=torch.channels_last)
    fast, reports = compiled(model, dynamic=dynamic)
    for shape in [(2, 4, 6, 7), (3, 4, 9, 5)][: 1 + dynamic]:
        x = floats(*shape).contiguous(memory_format=torch.channels_last)
        expected = nn.functional.conv2d(*(y.cpu() for y in (x, model.weight, model.bias)))
        assert_close(y := fast(x), expected, check_device=False, rtol=1e-4, atol=1e-4)
        assert y.is_contiguous(memory_format=torch.channels_last)
        assert y._base is None
    assert (copies_in(lambda: fast(x)), len(reports)) == (0, 1)


def test_shapes_are_given_in_the_callers_order_of_axes():
    shapes = {"inputs_0": ((2, 3), (2, 5), (4, 9))}
    fast, _ = compiled(torch.sin, dynamic=True, shapes=shapes)
    assert_close(fast(x := floats(8, 2).T), x.sin())


@pytest.mark.parametrize("autocast", [False, True])
def test_attention_stays_whole_whichever_kernel_pytorch_would_pick(autocast):
    def model(x, seen):
        x = x.transpose(1, 2)
        with torch.autocast(DEVICE, torch.bfloat16, autocast), sdpa_kernel(SDPBackend.MATH):
            mixed = scaled_dot_product_attention(x, x, value=x * 2, attn_mask=seen, scale=0.3)
        return mixed.transpose(1, 2).flatten(2) + 1

    given = floats(2, 5, 4, 8).half(), torch.ones(5, 5, dtype=torch.bool, device=DEVICE).tril()
    fast, reports = compiled(model, backends=["reference"])
    assert_close(fast(*given), model(*given), rtol=2**-6, atol=2**-6)
    operators = [node["op"] for node in reports[0].to_dict()["nodes"]]
    assert "attention" in operators
    assert operators.count("cast") == 2 * autocast


def test_the_fast_paths_of_transformer_layers_stay_on_tensorrt():
    plain = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    early = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True)
    for layer in (plain, early):
        layer.to(DEVICE).eval()

    def model(x, padding, causal):
        x = early(plain(x), src_key_padding_mask=padding)
        return plain.self_attn(x, x, x, attn_mask=causal)

    fast, reports = compiled(model, **checks.TENSORRT)
    causal = torch.ones(5, 5, dtype=torch.bool, device=DEVICE).triu(1)
    given = floats(2, 5, 16), causal[2:4], causal
    assert_close(fast(*given), model(*given), rtol=1e-4, atol=1e-4)
    assert_each_is_one_engine(reports, 1)


@pytest.mark.parametrize(
    ("kind", "queries"), [("flash", 5), ("flash", 3), ("efficient", 3), ("cudnn", 3)]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_operators_that_attention_becomes_on_a_gpu(kind, queries, dynamic):
    attend = getattr(torch.ops.aten, f"_scaled_dot_product_{kind}_attention").default
    bias_and_statistics = () if kind == "flash" else (None, False)

    def model(query, key):
        query, key = query.transpose(1, 2), key.transpose(1, 2)
        mixed = attend(query, key, key, *bias_and_statistics, is_causal=True)[0]
        return mixed.transpose(1, 2).flatten(2) * 2

    given = floats(2, queries, 4, 8).half(), floats(2, 5, 4, 8).half()
    query, key = (x.transpose(1, 2).float().cpu() for x in given)
    mask = causal_lower_right(queries, 5) if kind == "flash" else None
    mixed = scaled_dot_product_attention(query, key, key, mask, is_causal=mask is None)
    fast, reports = compiled(model, dynamic=dynamic, backends=["reference"])
    expected = mixed.transpose(1, 2).flatten(2) * 2
    assert_close(fast(*given).float().cpu(), expected, rtol=2e-3, atol=2e-3)
    assert checks.backends_of(reports[0]) == ["reference"]
    assert "attention" in [node["op"] for node in reports[0].to_dict()["nodes"]]


def test_the_report_names_the_models_own_modules_and_lines():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = layers()

        def forward(self, x):
            return self.body(x).exp()

    fast, reports = compiled(Model())
    fast(floats(2, 8))
    nodes = reports[0].to_dict()["nodes"]
    assert {"body.0", "body.1", "body.2"} <= {node["module"] for node in nodes}
    assert "test_torch_compile.py" in nodes[-1]["source"]


def test_a_graph_that_cannot_be_imported_is_left_to_pytorch_unless_that_is_forbidden():
    def model(x):
        return (x * 1j).as_strided((2,), (2,)) + 1

    x = floats(3, 2)
    with pytest.warns(UserWarning, match="leaves a graph to PyTorch"):
        assert_close(compiled(model)[0](x), model(x))
    with pytest.raises(Exception, match="cannot import"):
        compiled(model, require_full=True)[0](x)


def test_sizes_that_the_program_refuses_are_left_to_pytorch():
    fast, _ = compiled(torch.sin, dynamic=True, shapes={"inputs_0": ((2,), (3,), (4,))})
    fast(floats(3))
    x = floats(5)
    with pytest.warns(UserWarning, match="leaves a call to PyTorch"):
        assert_close(fast(x), x.sin())


@pytest.mark.parametrize("backend_name", BACKENDS)
@pytest.mark.parametrize(
    ("bad", "message"), [(9, "out of range"), (-1, "out of range"), (0, "zero")]
)
def test_a_fault_in_data_is_an_error_by_the_next_call(backend_name, bad, message):
    table = nn.Embedding(9, 4).to(DEVICE)
    fast, _ = compiled(lambda ids: table(ids) * (7 // ids)[..., None], backends=[backend_name])

    def call(*ids):
        return fast(torch.tensor(ids, device=DEVICE)[:, None]).cpu()

    def fail_and_go_on():
        assert call(1, bad).isnan().all()
        call(1, 2)

    expected = call(1, 2)
    with pytest.raises(offramp.Error, match=message):
        fail_and_go_on()
    assert_close(call(1, 2), expected)


def test_mask_rcnn_runs_with_its_backbone_on_tensorrt(full):
    if not full:
        pytest.skip("it takes minutes, so it runs with --full")
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    sizes = {"min_size": 128, "max_size": 128, "rpn_post_nms_top_n_test": 8}
    model = MaskRCNN(backbone, 3, box_detections_per_img=4, **sizes).to(DEVICE).eval()
    images = [torch.rand(3, 128, 128, device=DEVICE)]
    fast, reports = compiled(model, **checks.TENSORRT)
    # cuDNN would use TF32, also for what a graph break leaves to PyTorch.
    with torch.backends.cudnn.flags(enabled=False):
        expected, actual = model(images), fast(images)
    assert len(expected[0]["masks"]) == 4
    # A mask is sampled in its box, so it is as exact as that is in pixels: 1e-4 of 128 on TensorRT.
    assert_close(actual[0].pop("masks"), expected[0].pop("masks"), rtol=0, atol=1e-2)
    assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    convolutions = max(
        ([x for x in report.to_dict()["nodes"] if x["op"] == "convolution"] for report in reports),
        key=len,
    )
    assert len(convolutions) >= sum(isinstance(x, nn.Conv2d) for x in backbone.modules())
    assert {node["backend"] for node in convolutions} == {"tensorrt"}
