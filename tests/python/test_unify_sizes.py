"""Input sizes that must be equal share their symbols."""

import numpy as np
import pytest

import offramp
from offramp import _core
from support import checks, models


def test_an_input_size_that_is_a_sum_of_others_is_replaced_by_it():
    model = models.model(
        """(float[M] past, float[T] x, float[W] mask) => (y) {
            all = Concat<axis=0>(past, x)
            y = Mul(all, mask)
        }"""
    )
    assert 'input "mask" : float32[M + T]' in _core.optimized_text(model.SerializeToString(), "{}")
    feeds = [models.seeded_inputs(model, M=3, T=2, W=5)]
    program = checks.check_on_tensorrt(model, feeds, [checks.onnx_runtime(model, feeds[0])])
    with pytest.raises(offramp.Error, match="mask"):
        program.run(models.seeded_inputs(model, M=3, T=2, W=6))


def test_sizes_that_double_in_length_at_each_step():
    """As in a detector, which takes counts from the size of its image and goes on from those."""
    steps = "".join(
        f"n{i} = Shape(x{i}) a{i} = Mod(n{i}, seven) b{i} = Concat<axis=0>(zero, a{i}) "
        f"x{i + 1} = Pad(x{i}, b{i}) "
        for i in range(14)
    )
    numbers = {"seven": np.int64([7]), "zero": np.int64([0])}
    model = models.model(f"(float[n] x0) => (float[] x14) {{ {steps} }}", **numbers)
    program = offramp.compile(model)
    assert len(program.outputs[0].shape[0]) < 1000
    for n in 5, 200:
        inputs = models.seeded_inputs(model, n=n)
        checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))


def test_mask_rcnn_with_a_free_height_and_width(full, tmp_path):
    if not full:
        pytest.skip("it takes a while to export, so it runs with --full")
    import torch
    from torchvision.models.detection import MaskRCNN, backbone_utils

    torch.manual_seed(0)
    backbone = backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"box_detections_per_img": 4, "rpn_post_nms_top_n_test": 10}
    model = MaskRCNN(backbone, 3, min_size=96, max_size=128, **limits).eval()
    path = tmp_path / "mask_rcnn.onnx"
    axes = {"input_names": ["image"], "dynamic_axes": {"image": {1: "height", 2: "width"}}}
    torch.onnx.export(model, ([torch.rand(3, 80, 100)],), path, dynamo=False, **axes)
    program = offramp.compile(path, **checks.CPU)
    for size in (80, 100), (131, 77):
        inputs = {"image": torch.rand(3, *size).numpy()}
        checks.assert_same(program.run(inputs), checks.onnx_runtime(path, inputs), atol=1e-2)
