"""What TensorRT's and MMDeploy's plugins compute, written with PyTorch's own operators.

Each function takes a plugin's inputs in order, and its fields by name.
"""

import numpy as np
import torch
from torch.nn import functional
from torchvision import ops


def call(oracle, inputs, fields):
    def converted(x):
        return torch.tensor(x) if isinstance(x, np.ndarray) else x

    results = oracle(*map(converted, inputs), **{name: converted(x) for name, x in fields.items()})
    return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]


def _ordered(boxes):
    one, other = boxes.chunk(2, -1)
    return torch.cat([one.minimum(other), one.maximum(other)], -1)


def _survivors(boxes, scores, passes, overlap, limit, each=None, is_agnostic=False):
    """For each image, the anchor and the class of each box that is kept, best first."""
    boxes = boxes.expand(*scores.shape, 4)
    if each is not None and each > 0:
        passes = passes & (scores.argsort(1, descending=True).argsort(1) < each)
    for image, running in enumerate(passes):
        anchors, labels = running.nonzero().T
        groups = labels * (not is_agnostic)
        kept = ops.batched_nms(boxes[image][running], scores[image][running], groups, overlap)
        yield anchors[kept[:limit]], labels[kept[:limit]]


def _padded(table, survivors, limit, filler=0):
    """The entries of `table` [images, anchors, classes, ...] that survive."""
    result = torch.full((len(table), limit, *table.shape[3:]), filler, dtype=table.dtype)
    for image, (anchors, labels) in enumerate(survivors):
        result[image, : len(anchors)] = table[image, anchors, labels]
    return result


def _detections(boxes, scores, survivors, limit, no_label):
    survivors = list(survivors)
    labels = torch.arange(scores.shape[2], dtype=torch.int32).expand_as(scores)
    return (
        torch.tensor([[len(anchors)] for anchors, _ in survivors], dtype=torch.int32),
        _padded(boxes.expand(*scores.shape, 4), survivors, limit),
        _padded(scores, survivors, limit),
        _padded(labels, survivors, limit, no_label),
    )


def _is_foreground(scores, background):
    return torch.arange(scores.shape[2]) != torch.tensor(background)


def efficient_nms(boxes, scores, priors=None, **fields):
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None]
    if priors is not None:
        (shift, growth), (centre, size) = boxes.chunk(2, -1), priors[:, :, None].chunk(2, -1)
        centred = torch.cat([shift * size + centre, growth.exp() * size], -1)
        boxes = ops.box_convert(centred, "cxcywh", "xyxy")
    scores = scores.sigmoid() if fields.get("score_activation") else scores
    passes = scores >= fields["score_threshold"]
    passes &= _is_foreground(scores, fields.get("background_class", -1))
    overlap, limit = fields["iou_threshold"], fields["max_output_boxes"]
    survivors = _survivors(
        _ordered(boxes), scores, passes, overlap, limit, is_agnostic=fields.get("class_agnostic")
    )
    return _detections(boxes, scores, survivors, limit, 0)


def batched_nms(boxes, scores, **fields):
    compared = _ordered(boxes) + torch.tensor([0, 0, 1, 1]) * (not fields.get("isNormalized", 1))
    passes = scores > fields["scoreThreshold"]
    passes &= _is_foreground(scores, fields.get("backgroundLabelId", -1))
    limit = fields["keepTopK"]
    survivors = _survivors(compared, scores, passes, fields["iouThreshold"], limit, fields["topK"])
    boxes = boxes.clamp(0, 1) if fields.get("clipBoxes", 1) else boxes
    *results, labels = _detections(boxes, scores, survivors, limit, -1)
    return *results, labels.float()


def batched_nms_of_fixed_shapes(boxes, scores, **fields):
    count, *others = batched_nms(boxes, scores, **fields)
    return count[:, 0], *others


def mmdeploy_nms(boxes, scores, *, topk, keep_topk, score_threshold, iou_threshold, **_):
    passes = scores > score_threshold
    survivors = list(_survivors(boxes, scores, passes, iou_threshold, keep_topk, topk))
    _, corners, best, labels = _detections(boxes, scores, survivors, keep_topk, -1)
    _, anchors, classes, _ = boxes.shape
    indices = torch.arange(classes * anchors, dtype=torch.int32).view(classes, anchors).T
    indices = _padded(indices.expand_as(scores), survivors, keep_topk, -1)
    return torch.cat([corners, best[..., None]], -1), labels, indices


def mmcv_roi_align(x, rois, *, output_height, output_width, sampling_ratio, **fields):
    bins, scale, aligned = (output_height, output_width), fields["spatial_scale"], fields["aligned"]
    if fields["mode"] == "avg":
        return ops.roi_align(x, rois, bins, scale, sampling_ratio, bool(aligned))
    samples = ops.roi_align(x, rois, [n * sampling_ratio for n in bins], scale, 1, bool(aligned))
    return functional.max_pool2d(samples, sampling_ratio)


def roi_align(x, boxes, images, *, coordinate_transformation_mode, **fields):
    fields |= {"aligned": coordinate_transformation_mode, "mode": "avg"}
    return mmcv_roi_align(x, torch.cat([images[:, None], boxes], 1), **fields)


def multi_level_roi_align(rois, *maps, finest_scale, featmap_strides, pool_mode, **fields):
    sizes = ops.box_area(rois[:, 1:]).sqrt()
    levels = (sizes / finest_scale + 1e-6).log2().floor().clamp(0, len(maps) - 1).long()
    assert len(levels.unique()) == len(maps)
    centred = ops.box_convert(rois[:, 1:], "xyxy", "cxcywh")
    centred[:, 2:] = (centred[:, 2:] + 1) * fields.get("roi_scale_factor", 1) - 1
    rois = torch.cat([rois[:, :1], ops.box_convert(centred, "cxcywh", "xyxy")], 1)
    mode = "avg" if pool_mode else "max"
    pooled = [
        mmcv_roi_align(x, rois, spatial_scale=1 / stride, mode=mode, **fields)
        for x, stride in zip(maps, featmap_strides, strict=True)
    ]
    return torch.stack(pooled)[levels, torch.arange(len(rois))]


def grid_priors(base, down, across, stride_h, stride_w):
    steps = torch.arange(len(down)) * stride_h, torch.arange(len(across)) * stride_w
    return (torch.cartesian_prod(*steps)[:, None, [1, 0, 1, 0]] + base).view(-1, 4)


def mmcv_deformable_attention(values, shapes, starts, points, weights, im2col_step=64):
    from transformers.models.deformable_detr import modeling_deformable_detr

    attention = modeling_deformable_detr.MultiScaleDeformableAttention()
    return attention(values, shapes, shapes.tolist(), starts, points, weights, im2col_step)


def deformable_attention(values, *others):
    return mmcv_deformable_attention(values, *others).unflatten(2, values.shape[2:])


def scaled_dot_product(query, key, value, mask):
    identity = torch.eye(key.shape[1]).expand(len(key), -1, -1)
    attention = functional.scaled_dot_product_attention
    return attention(query, key, value, mask), attention(query, key, identity, mask)


def deformable_convolution(x, offsets, mask, weights, bias, *, stride, padding, dilation, **_):
    return ops.deform_conv2d(x, offsets, weights, bias, stride, padding, dilation, mask)


def plain_deformable_convolution(x, offsets, weights, padding):
    return ops.deform_conv2d(x, offsets, weights, padding=padding[::2])


def instance_norm(x, scales, bias, epsilon, relu=0, alpha=0):
    y = functional.instance_norm(x, weight=torch.as_tensor(scales), bias=bias, eps=epsilon)
    return functional.leaky_relu(y, alpha) if relu else y


def group_norm(x, scales, bias, eps, num_groups):
    return functional.group_norm(x, num_groups, scales, bias, eps)


def grid_sampler(x, grid, interpolation_mode, padding_mode, align_corners):
    return torch.grid_sampler(x, grid, interpolation_mode, padding_mode, bool(align_corners))


def bicubic(x, scale_factor, align_corners):
    return functional.interpolate(x, None, scale_factor, "bicubic", bool(align_corners))


def gather_top_k(x, indices):
    return x[torch.arange(len(x))[:, None], indices]


def scatter_nd(x, indices, updates):
    return x.index_put(tuple(indices.T), updates)


def scatter_add(x, indices, updates, axis, **_):
    return x.scatter_add(axis, indices, updates)


def _normalized(x, gamma, beta):
    return functional.layer_norm(x, gamma.shape, gamma, beta, 1e-12)[..., None, None]


def skip_layer_norm(x, skip, beta, gamma, bias, **_):
    return _normalized((x + skip).flatten(2) + bias, gamma, beta)


def gelu(x, bias):
    return functional.gelu(x + bias[:, None, None], approximate="tanh")


def fully_connected(x, **fields):
    return (x.flatten(2) @ fields["W"])[..., None, None]


def qkv_to_context(x, lengths, num_heads, **_):
    query, key, value = x.view(*x.shape[:2], num_heads, 3, -1).permute(3, 1, 2, 0, 4)
    mask = (torch.arange(len(x)) < lengths)[:, None, None]
    y = functional.scaled_dot_product_attention(query, key, value, mask)
    return y.permute(2, 0, 1, 3).flatten(2)[..., None, None]


def embedding_layer_norm(tokens, segments, mask, **fields):
    tables = {name.removeprefix("bert_embeddings_"): value for name, value in fields.items()}
    x = tables["word_embeddings"][tokens] + tables["token_type_embeddings"][segments]
    x = x + tables["position_embeddings"][: len(tokens), None]
    y = _normalized(x, tables["layernorm_gamma"], tables["layernorm_beta"])
    return y, mask.sum(0, dtype=torch.int32)[:, None]
