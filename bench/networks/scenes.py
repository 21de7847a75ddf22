"""Detection, segmentation, restoration and video: large inputs, and dense results."""

import itertools
from typing import Any

import torch
from torch import nn

from networks.network import Network
from networks.parts import Called, Encoder, calibrated, noise, stirred


def _dense_detections(model: Any, x: Any) -> Any:
    """Every anchor's box and scores. Choosing among them has no fixed size, as the peers need."""
    found = model.head(list(model.backbone(x).values()))
    return torch.cat([found["bbox_regression"], found["cls_logits"]], -1)


def _detector(name: str, side: int) -> Any:
    from torchvision.models import get_model

    model = stirred(get_model(name, weights_backbone=None))
    return calibrated(Called(model, _dense_detections), torch.randn(2, 3, side, side))


def _detr() -> Any:
    import transformers

    backbone = transformers.ResNetConfig(out_features=["stage4"])
    model = transformers.DetrModel(transformers.DetrConfig(backbone_config=backbone))
    # Its batch norms are frozen, so nothing else would keep the residual sums in range.
    for name, weight in model.backbone.named_buffers():
        if name.endswith("layer.2.normalization.weight"):
            weight.fill_(0.2)
    return Encoder(model)


def _segmenter(name: str) -> Any:
    from torchvision.models import get_model

    model = Called(stirred(get_model(name, weights_backbone=None)), lambda net, x: net(x)["out"])
    return calibrated(model, torch.randn(2, 3, 128, 128))


def _segformer() -> Any:
    import transformers

    config = transformers.SegformerConfig(
        hidden_sizes=[64, 128, 320, 512],
        depths=[3, 4, 6, 3],
        decoder_hidden_size=768,
        num_labels=150,
    )
    model = stirred(transformers.SegformerForSemanticSegmentation(config))
    return calibrated(Called(model, lambda net, x: net(x).logits), torch.randn(2, 3, 128, 128))


def _sam_encoder() -> Any:
    import transformers

    config = transformers.SamVisionConfig(initializer_range=0.02)
    model = transformers.SamVisionModel(config)
    for name, parameter in model.named_parameters():
        if "rel_pos" in name:
            nn.init.normal_(parameter, std=0.02)
    return Encoder(model)


class _VolumeUNet(nn.Module):  # type: ignore[misc]
    """A U-Net for scans: 3-D convolutions, instance norms and transposed convolutions."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 320)) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.first = self._block(1, widths[0], 1)
        self.downs = nn.ModuleList(self._block(thin, wide, 2) for thin, wide in pairs)
        self.ups = nn.ModuleList(nn.ConvTranspose3d(wide, thin, 2, 2) for thin, wide in pairs[::-1])
        self.mixes = nn.ModuleList(self._block(2 * thin, thin, 1) for thin, _ in pairs[::-1])
        self.last = nn.Conv3d(widths[0], 3, 1)

    @staticmethod
    def _block(inputs: int, width: int, stride: int) -> Any:
        layers = []
        for convolution in (
            nn.Conv3d(inputs, width, 3, stride, padding=1),
            nn.Conv3d(width, width, 3, padding=1),
        ):
            layers += [convolution, nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()]
        return stirred(nn.Sequential(*layers))

    def forward(self, x: Any) -> Any:
        x, skipped = self.first(x), []
        for down in self.downs:
            skipped.append(x)
            x = down(x)
        for up, mix in zip(self.ups, self.mixes, strict=True):
            x = mix(torch.cat([up(x), skipped.pop()], 1))
        return self.last(x)


def _upscaler(depth: int, width: int) -> Any:
    """Plain convolutions with PReLU, and then a pixel shuffle to four times the size."""
    layers = []
    for inputs, outputs in itertools.pairwise([3, *[width] * depth, 3 * 16]):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.PReLU(outputs)]
        nn.init.kaiming_normal_(layers[-2].weight, 0.25)
    return stirred(nn.Sequential(*layers[:-1], nn.PixelShuffle(4)))


def _r2plus1d() -> Any:
    from torchvision.models.video import r2plus1d_18

    return calibrated(stirred(r2plus1d_18()), torch.randn(2, 3, 4, 56, 56))


def _videomae() -> Any:
    import transformers

    return Encoder(transformers.VideoMAEModel(transformers.VideoMAEConfig()))


NETWORKS = {
    "retinanet": Network(
        lambda: _detector("retinanet_resnet50_fpn_v2", 256), noise(3, 800, 1344), (2,)
    ),
    "detr": Network(_detr, noise(3, 800, 1066), (2,)),
    "deeplab-v3": Network(lambda: _segmenter("deeplabv3_resnet50"), noise(3, 520, 520), (4,)),
    "segformer": Network(_segformer, noise(3, 512, 512), (4,)),
    "sam-encoder": Network(_sam_encoder, noise(3, 1024, 1024), (1,)),
    "unet-3d": Network(_VolumeUNet, noise(1, 128, 128, 128), (1,)),
    "upscaler": Network(lambda: _upscaler(16, 64), noise(3, 540, 960), (1,)),
    "r2plus1d": Network(_r2plus1d, noise(3, 16, 112, 112), (8,)),
    "videomae": Network(_videomae, noise(16, 3, 224, 224), (4,)),
}

SMALL = {
    "ssdlite": Network(
        lambda: _detector("ssdlite320_mobilenet_v3_large", 320), noise(3, 320, 320), (1,)
    ),
    "lraspp": Network(lambda: _segmenter("lraspp_mobilenet_v3_large"), noise(3, 384, 384), (1,)),
    "small-upscaler": Network(lambda: _upscaler(3, 32), noise(3, 180, 320), (1,)),
}
