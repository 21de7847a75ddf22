"""Forms of torchvision's box and mask functions that take any number of boxes at once.

Its own loop over the boxes in Python, or ask how many there are, which only running can tell.
"""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch._library.fake_impl import FakeImplCtx
from torch.nn import functional

from offramp._torch import rounding
from offramp._torch.stand_ins import replaced, standing_in

_CUBIC = -0.75


@contextlib.contextmanager
def traceable() -> Iterator[None]:
    if "torchvision" not in sys.modules:
        yield
        return
    from torchvision.models.detection import _utils, roi_heads
    from torchvision.ops import boxes, poolers

    forms: dict[Any, Any] = {
        boxes.batched_nms: _batched_nms,
        poolers._infer_scale: _scale_in_example,
        roi_heads.heatmaps_to_keypoints: _heatmaps_to_keypoints,
        roi_heads.paste_masks_in_image: _paste_masks,
        _utils.BoxCoder.decode: _decode,
    }
    # With the former, `nms` would promise at least two boxes.
    any_count = replaced(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)
    with standing_in(forms), any_count:
        yield


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """Moves each class's boxes to a place of their own."""
    extent = functional.pad(boxes.flatten(), (0, 1)).max() + 1
    offsets = idxs.to(boxes) * extent
    return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)


def _decode(self: Any, rel_codes: Any, boxes: list[Any]) -> Any:
    anchors = torch.cat(boxes)
    codes = rel_codes if rel_codes.dim() == 2 else rel_codes.reshape(anchors.shape[0], -1)
    return self.decode_single(codes, anchors).unflatten(1, (-1, 4))


def _scale_in_example(feature: Any, original_size: Any) -> float:
    """The nearest power of two. torchvision too keeps the one that it finds in its first call."""
    ratio = feature.shape[-2] / original_size[0]
    if isinstance(ratio, torch.SymFloat):
        ratio = float(rounding.in_example(ratio.node))
    return float(2.0 ** round(math.log2(ratio)))


def _paste_masks(masks: Any, boxes: Any, img_shape: Any, padding: int = 1) -> Any:
    """Resizing along an axis is a product with a matrix, and so is moving to the box's place."""
    from torchvision.models.detection.roi_heads import expand_boxes, expand_masks

    masks, scale = expand_masks(masks, padding)
    left, top, right, bottom = expand_boxes(boxes, scale).long()[:, None].unbind(2)

    def weights(first: Any, last: Any, extent: Any) -> Any:
        count = masks.shape[-1]
        pixels = torch.arange(extent, device=masks.device)
        places = _sources(pixels - first, count, (last - first + 1).clamp(min=1))
        distances = places.clamp(0, count - 1)[..., None] - torch.arange(count, device=masks.device)
        is_inside = (first <= pixels) & (pixels <= last)
        return ((1 - distances.abs()).clamp(min=0) * is_inside[..., None]).to(masks.dtype)

    rows, columns = weights(top, bottom, img_shape[0]), weights(left, right, img_shape[1])
    return (rows @ masks[:, 0] @ columns.mT)[:, None]


def _heatmaps_to_keypoints(maps: Any, rois: Any) -> tuple[Any, Any]:
    """Each box's maps are resized to its own size, and padded to that of the largest."""
    corners = rois[:, :2]
    sides = (rois[:, 2:] - corners).clamp(min=1)
    extents = sides.ceil()

    def weights(axis: int, count: int) -> Any:
        """The padding repeats the last element, and so never holds the first maximum."""
        largest = functional.pad(extents[:, axis], (0, 1), value=1).max().long().item()
        torch._check(largest >= 1)
        pixels = torch.arange(largest, device=maps.device).minimum(extents[:, axis, None] - 1)
        places = _sources(pixels, count, extents[:, axis, None])[..., None]
        taps = places.floor() + torch.arange(-1, 3, device=maps.device)
        hits = taps.clamp(0, count - 1)[..., None] == torch.arange(count, device=maps.device)
        return (_cubic((places - taps).abs())[..., None] * hits).sum(2)[:, None].to(maps.dtype)

    resized = weights(1, maps.shape[2]) @ maps @ weights(0, maps.shape[3]).mT
    best_in_rows, columns = resized.max(3)
    scores, y = best_in_rows.max(2)
    pixels = torch.stack([columns.gather(2, y[..., None])[..., 0], y], 2)
    points = (pixels.minimum(extents[:, None] - 1) + 0.5) * (sides / extents)[:, None] + corners[
        :, None
    ]
    return functional.pad(points.float(), (0, 1), value=1), scores.float()


def _sources(pixels: Any, count: int, extent: Any) -> Any:
    """Where those of `extent` pixels lie among `count` that cover the same length."""
    return torch.full_like(extent, count, dtype=torch.float32) / extent * (pixels + 0.5) - 0.5


def _cubic(distance: Any) -> Any:
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * _CUBIC - 4 * _CUBIC
    return torch.where(distance <= 1, near, far)
