"""Networks that classify or embed an image."""

from functools import partial
from typing import Any

from networks.network import Network
from networks.parts import calibrated, noise, stirred

_images = noise(3, 224, 224)


def _from_timm(name: str, **settings: Any) -> Any:
    import timm

    return stirred(timm.create_model(name, **settings))


def _with_batch_norms(name: str) -> Any:
    return calibrated(_from_timm(name), _images(2))


def _resnet50() -> Any:
    import timm

    module = timm.create_model("resnet50")
    ends = [part.bn3 for part in module.modules() if hasattr(part, "bn3")]
    return calibrated(module, _images(4), ends)


def _inverted_residuals(name: str) -> Any:
    module = _from_timm(name)
    ends = [part.bn3 for part in module.modules() if hasattr(part, "bn3") and part.has_skip]
    return calibrated(module, _images(4), ends)


NETWORKS = {
    "resnet50": Network(_resnet50, _images),
    "efficientnet-b0": Network(partial(_inverted_residuals, "efficientnet_b0"), _images),
    "mobilenet-v2": Network(partial(_inverted_residuals, "mobilenetv2_100"), _images, (32,)),
    "mobilenet-v3": Network(partial(_inverted_residuals, "mobilenetv3_large_100"), _images, (32,)),
    "resnext50": Network(partial(_with_batch_norms, "resnext50_32x4d"), _images, (32,)),
    "regnet-y": Network(partial(_with_batch_norms, "regnety_032"), _images, (32,)),
    "densenet121": Network(partial(_with_batch_norms, "densenet121"), _images, (32,)),
    "inception-v3": Network(partial(_with_batch_norms, "inception_v3"), noise(3, 299, 299), (8,)),
    "convnext": Network(partial(_from_timm, "convnext_tiny", ls_init_value=0.3), _images),
    "vit-b16": Network(partial(_from_timm, "vit_base_patch16_224"), _images),
    "swin": Network(partial(_from_timm, "swin_tiny_patch4_window7_224"), _images),
    "dinov2": Network(
        partial(_from_timm, "vit_base_patch14_dinov2", init_values=0.3), noise(3, 518, 518), (8,)
    ),
}
