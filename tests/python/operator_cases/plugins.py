"""TensorRT's and MMDeploy's plugins, judged by PyTorch, torchvision and transformers."""

import numpy as np

from operator_cases.selection import REASON
from support.cases import Case
from support.models import floats

TRT, MM = "trt.plugins", "mmdeploy"
REGIONS = np.array(
    [[0, 0.5, 1, 6, 7.5], [0, -3, 2, 12, 5], [0, 2, 2, 2.25, 2.5], [0, 1, 0, 30, 33]], np.float32
)
LEVELS = {"shapes": np.array([[3, 4], [2, 2]], np.int32), "starts": np.array([0, 12], np.int32)}
ACTIVATION = "float[T,N,8,1,1]"


def plugin(
    op, inputs, outputs, oracle, name="", *, weights=None, falls_back="", given=None, **fields
):
    """One node, whose operands are `inputs` and then `weights`. The oracle is given its fields."""
    weights = weights or {}
    names = [declared.split()[-1] for declared in inputs.split(", ")] + [*weights]
    written = ", ".join(f"{key}={written_as(value)}" for key, value in fields.items())
    node = f"{outputs} = {op}{f'<{written}>' if fields else ''}({', '.join(names)})"
    return Case(
        f"{op.split('.')[-1]}{name and '_'}{name}",
        f"({inputs}) => ({outputs}) {{ {node} }}",
        weights,
        inputs=given or {},
        oracle=lambda **feed: judge(oracle, [(feed | weights)[x] for x in names], fields),
        falls_back=falls_back,
    )


def judge(oracle, inputs, fields):
    # PyTorch is slow to import, and most who read the cases never need it.
    from support import plugin_oracles

    return plugin_oracles.call(getattr(plugin_oracles, oracle), inputs, fields)


def written_as(value):
    if isinstance(value, np.ndarray):
        return f"float[{value.size}] {{{', '.join(f'{x:.9f}' for x in value.ravel())}}}"
    return f'"{value}"' if isinstance(value, str) else str(value)


def efficient(name, inputs, **fields):
    fields = {"score_threshold": 0.3, "iou_threshold": 0.25, "max_output_boxes": 6} | fields
    outputs, oracle = "count, corners, best, labels", "efficient_nms"
    return plugin(
        f"{TRT}.EfficientNMS_TRT", inputs, outputs, oracle, name, falls_back=REASON, **fields
    )


def batched(op, name, classes, oracle="batched_nms", **fields):
    fields |= {"numClasses": 3, "shareLocation": int(classes == 1), "scoreThreshold": -0.5}
    inputs = f"float[N,H,{classes},4] boxes, float[N,H,3] scores"
    outputs = "count, corners, best, labels"
    return plugin(f"{TRT}.{op}", inputs, outputs, oracle, name, falls_back=REASON, **fields)


def mmdeploy_nms(name, classes, **fields):
    return plugin(
        f"{MM}.TRTBatchedNMS",
        f"float[N,40,{classes},4] boxes, float[N,40,3] scores",
        "found, labels, indices",
        "mmdeploy_nms",
        name,
        falls_back=REASON,
        **{"score_threshold": 0.1, "iou_threshold": 0.1, "clip_boxes": 0, "return_index": 1}
        | fields,
    )


def pyramid(name, **fields):
    return plugin(
        f"{MM}.MMCVMultiLevelRoiAlign",
        "float[4,5] rois, float[N,3,H,W] fine, float[N,3,5,4] middle, float[N,3,3,2] coarse",
        "y",
        "multi_level_roi_align",
        name,
        given={"rois": REGIONS},
        output_height=2,
        output_width=3,
        finest_scale=3,
        featmap_strides=[1.0, 2.0, 4.0],
        **fields,
    )


def deformable_attention(op, oracle, **fields):
    inputs = (
        "float[N,16,2,4] values, int32[2,2] shapes, int32[2] starts, "
        "float[N,T,2,2,3,2] points, float[N,T,2,2,3] weights"
    )
    return plugin(op, inputs, "y", oracle, given=LEVELS, **fields)


def modulated(op, **fields):
    return plugin(
        op,
        "float[N,4,7,6] x, float[N,24,4,6] offsets, float[N,12,4,6] mask",
        "y",
        "deformable_convolution",
        weights={"w": floats(6, 2, 3, 2), "b": floats(6)},
        stride=[2, 1],
        padding=[1, 1],
        dilation=[1, 2],
        **fields,
    )


def region_cases():
    images = "float[N,3,H,W] x"
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    parts = {"boxes": REGIONS[:, 1:], "images": np.zeros(4, np.int32)}
    yield plugin(
        f"{TRT}.ROIAlign_TRT",
        f"{images}, float[4,4] boxes, int32[4] images",
        "y",
        "roi_align",
        given=parts,
        **bins | {"coordinate_transformation_mode": 0, "mode": 1, "sampling_ratio": 2},
    )
    for mode, samples in [("avg", 0), ("max", 2)]:
        yield plugin(
            f"{MM}.MMCVRoiAlign",
            f"{images}, float[4,5] rois",
            "y",
            "mmcv_roi_align",
            mode,
            given={"rois": REGIONS},
            **bins | {"aligned": 1, "mode": mode, "sampling_ratio": samples},
        )


def bert_cases():
    norm = {"beta": floats(8, seed=1), "gamma": floats(8, seed=2)}
    yield plugin(
        f"{TRT}.CustomSkipLayerNormPluginDynamic",
        f"{ACTIVATION} x, {ACTIVATION} skip",
        "y",
        "skip_layer_norm",
        **norm | {"bias": floats(8), "ld": 8, "type_id": 0},
    )
    yield plugin(f"{TRT}.CustomGeluPluginDynamic", f"{ACTIVATION} x", "y", "gelu", bias=floats(8))
    yield plugin(
        f"{TRT}.CustomFCPluginDynamic",
        f"{ACTIVATION} x",
        "y",
        "fully_connected",
        W=floats(8, 3),
        out_dims=3,
    )
    yield plugin(
        f"{TRT}.CustomQKVToContextPluginDynamic",
        "float[T,N,24,1,1] x, int32[N,1] lengths",
        "y",
        "qkv_to_context",
        hidden_size=8,
        num_heads=2,
        has_mask=1,
    )
    tables = {"word": floats(5, 8), "token_type": floats(6, 8), "position": floats(7, 8)}
    yield plugin(
        f"{TRT}.CustomEmbLayerNormPluginDynamic",
        "int32[4,2] tokens, int32[4,2] segments, int32[4,2] mask",
        "y, lengths",
        "embedding_layer_norm",
        given={"mask": np.array([[1, 1], [1, 1], [1, 0], [1, 0]], np.int32)},
        **{f"bert_embeddings_layernorm_{name}": value for name, value in norm.items()},
        **{f"bert_embeddings_{name}_embeddings": value for name, value in tables.items()},
    )


CASES = [
    efficient("corners", "float[N,H,4] boxes, float[N,H,M] scores", plugin_version="1"),
    efficient("few", "float[N,2,4] boxes, float[N,2,2] scores", background_class=1),
    efficient("agnostic", "float[N,30,3,4] boxes, float[N,30,3] scores", class_agnostic=1),
    # YOLOv7's exporter writes some numbers as lists.
    efficient(
        "decoded",
        "float[N,30,4] boxes, float[N,30,2] scores, float[1,30,4] priors",
        box_coding=[1],
        background_class=[-1],
        score_activation=1,
    ),
    batched("BatchedNMSDynamic_TRT", "shared", 1, topK=6, keepTopK=5, iouThreshold=0.2),
    batched(
        "BatchedNMS_TRT",
        "pixels",
        3,
        "batched_nms_of_fixed_shapes",
        topK=40,
        keepTopK=40,
        iouThreshold=0.3,
        isNormalized=0,
        clipBoxes=0,
        backgroundLabelId=0,
    ),
    mmdeploy_nms("shared", 1, topk=-1, keep_topk=70),
    mmdeploy_nms("by_class", 3, topk=10, keep_topk=10),
    *region_cases(),
    pyramid("average", pool_mode=1, sampling_ratio=0, aligned=1),
    pyramid("largest", pool_mode=0, sampling_ratio=2, aligned=0, roi_scale_factor=1.5),
    plugin(
        f"{MM}.GridPriorsTRT",
        "float[3,4] base, float[H] down, float[W] across",
        "y",
        "grid_priors",
        stride_h=8,
        stride_w=4,
    ),
    deformable_attention(f"{TRT}.MultiscaleDeformableAttnPlugin_TRT", "deformable_attention"),
    deformable_attention(
        f"{MM}.MMCVMultiScaleDeformableAttention", "mmcv_deformable_attention", im2col_step=64
    ),
    plugin(
        f"{MM}.ScaledDotProductAttentionTRT",
        "float[N,T,8] q, float[N,M,8] k, float[N,M,8] v, float[N,T,M] mask",
        "y, weights",
        "scaled_dot_product",
    ),
    modulated(f"{TRT}.ModulatedDeformConv2d", group=2, deformable_group=2),
    modulated(f"{MM}.MMCVModulatedDeformConv2d", groups=2, deform_groups=2),
    plugin(
        f"{MM}.MMCVDeformConv2d",
        "float[N,4,5,6] x, float[N,18,5,4] offsets",
        "y",
        "plain_deformable_convolution",
        weights={"w": floats(2, 4, 3, 3)},
        padding=[1, 1, 0, 0],
    ),
    plugin(
        f"{TRT}.InstanceNormalization_TRT",
        "float[N,3,H,W] x",
        "y",
        "instance_norm",
        scales=[0.5, 2.0, -1.0],
        bias=floats(3),
        epsilon=0.01,
        relu=1,
        alpha=0.25,
    ),
    plugin(
        f"{MM}.TRTInstanceNormalization",
        "float[N,3,H] x, float[3] scales, float[3] bias",
        "y",
        "instance_norm",
        epsilon=0.01,
    ),
    plugin(
        f"{TRT}.GroupNormalizationPlugin",
        "float[N,6,H,W] x, float[6] scales, float[6] bias",
        "y",
        "group_norm",
        eps=0.01,
        num_groups=3,
    ),
    *(
        plugin(
            f"{MM}.grid_sampler",
            "float[N,2,H,W] x, float[N,3,4,2] grid",
            "y",
            "grid_sampler",
            str(mode),
            interpolation_mode=mode,
            padding_mode=mode,
            align_corners=mode % 2,
        )
        for mode in range(3)
    ),
    *(
        plugin(
            f"{MM}.TRTBicubicInterpolate",
            "float[N,2,5,4] x",
            "y",
            "bicubic",
            str(aligned),
            scale_factor=[2.0, 3.0],
            align_corners=aligned,
        )
        for aligned in (0, 1)
    ),
    plugin(f"{MM}.GatherTopk", "float[N,H,3] x, int32[N,T] indices", "y", "gather_top_k"),
    plugin(
        f"{TRT}.ScatterND",
        "float[5,M] x, int32[2,1] indices, float[2,M] updates",
        "y",
        "scatter_nd",
        given={"indices": np.array([[3], [0]], np.int32)},
    ),
    plugin(
        f"{TRT}.ScatterElements",
        "float[N,5] x, int64[N,1] indices, float[N,1] updates",
        "y",
        "scatter_add",
        axis=1,
        reduction="add",
        plugin_version="2",
        falls_back="scatter",
    ),
]
