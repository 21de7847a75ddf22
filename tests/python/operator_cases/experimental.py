import numpy as np

from support.cases import Case


def on_images(name, call, **weights):
    return Case(name, f"(float[N,3,H,W] x) => (y) {{ y = {call} }}", weights, opset=9)


CASES = [
    on_images("affine", "Affine<alpha=2.0, beta=-0.5>(x)"),
    on_images("crop_borders", "Crop<border=[1, 2, 0, 3]>(x)"),
    on_images("crop_extents", "Crop<border=[2, 1, 0, 0], scale=[4, 3]>(x)"),
    on_images(
        "dynamic_slice",
        "DynamicSlice(x, starts, ends, axes)",
        starts=np.array([1]),
        ends=np.array([-2]),
        axes=np.array([2]),
    ),
    on_images("image_scaler", "ImageScaler<scale=0.5, bias=[1.0, 2.0, -3.0]>(x)"),
    on_images("parametric_softplus", "ParametricSoftplus<alpha=2.0, beta=0.5>(x)"),
    on_images("scale", "Scale<scale=3.0>(x)"),
    on_images("scaled_tanh", "ScaledTanh<alpha=2.0, beta=0.5>(x)"),
]
