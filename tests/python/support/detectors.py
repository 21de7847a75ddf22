"""torchvision's detectors on a backbone of two layers, and a comparison of their detections."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn, ssd
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign

WIDTH = 32
CLASSES = 3
# Grey is nothing, and so is the padding around an image.
IMAGES = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
RESIZED = IMAGES | {"min_size": 48, "max_size": 80}


class Backbone(nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2d(3, WIDTH, 5, 4, 2)
        self.coarse = nn.Conv2d(WIDTH, WIDTH, 3, 2, 1)

    def forward(self, x):
        fine = self.fine(x).relu()
        return {"0": fine, "1": self.coarse(fine)}


def anchors(*ratios):
    return AnchorGenerator(((8,), (24,)), (ratios,) * 2)


def pool(side):
    return MultiScaleRoIAlign(["0", "1"], side, 2, canonical_scale=16, canonical_level=3)


def two_stages(kind, **heads):
    return kind(
        Backbone(),
        rpn_anchor_generator=anchors(0.5, 1.0),
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=12,
        rpn_score_thresh=0.501,
        box_roi_pool=pool(2),
        box_head=faster_rcnn.TwoMLPHead(4 * WIDTH, 8),
        box_predictor=faster_rcnn.FastRCNNPredictor(8, CLASSES),
        box_score_thresh=0.335,
        box_detections_per_img=6,
        **heads,
        **RESIZED,
    )


def one_stage(kind, *ratios):
    options = {"score_thresh": 0.55, "topk_candidates": 20, "detections_per_img": 12}
    model = kind(Backbone(), CLASSES, anchor_generator=anchors(*ratios), **options, **RESIZED)
    for head in model.head.children():
        head.conv = head.conv[:1]
    return model


DETECTORS = {
    "faster": lambda: two_stages(detection.FasterRCNN),
    "mask": lambda: two_stages(
        detection.MaskRCNN,
        mask_roi_pool=pool(3),
        mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, (4,), 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(4, 4, CLASSES),
    ),
    "keypoint": lambda: two_stages(
        detection.KeypointRCNN,
        keypoint_roi_pool=pool(3),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(WIDTH, (4,)),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(4, 3),
    ),
    "retinanet": lambda: one_stage(detection.RetinaNet, 0.5, 1.0),
    "fcos": lambda: one_stage(detection.FCOS, 1.0),
    "ssd": lambda: ssd.SSD(
        Backbone(),
        DefaultBoxGenerator([[2], [2]]),
        (32, 32),
        CLASSES,
        head=ssd.SSDHead([WIDTH] * 2, [4, 4], CLASSES),
        score_thresh=0.4,
        topk_candidates=20,
        **IMAGES,
    ),
}


def create(name):
    """With no biases, its scores rise with the image's contrast."""
    torch.manual_seed(1)
    model = DETECTORS[name]().eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.zero_()
        else:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
    return model


def image(height, width, contrast=1.0):
    noise = torch.rand(3, height, width, generator=torch.Generator().manual_seed(height))
    return 0.5 + (noise - 0.5) * contrast


def image_with_one_detection(model):
    low, high = 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        count = len(model([x := image(40, 50, middle)])[0]["boxes"])
        if count == 1:
            return x
        low, high = (middle, high) if count == 0 else (low, middle)
    raise AssertionError("no contrast gives one detection")


def assert_same_detections(actual, expected):
    """Near ties may come in either order, so each box is compared with its nearest."""
    assert {name: x.shape for name, x in actual.items()} == {
        name: x.shape for name, x in expected.items()
    }
    if len(expected["boxes"]):
        ours, theirs = (
            torch.cat([x["boxes"], x["labels"][:, None]], 1) for x in (actual, expected)
        )
        order = torch.cdist(theirs, ours).argmin(1)
        assert len(order.unique()) == len(order)
        torch.testing.assert_close(actual["scores"], expected["scores"], rtol=1e-4, atol=1e-5)
        matched = {name: x[order] for name, x in actual.items()}
        torch.testing.assert_close(matched, expected, rtol=1e-4, atol=1e-4)
