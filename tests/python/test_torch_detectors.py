"""torchvision's detectors, each as one saved program, on any image with any number of objects."""

import pytest
import torch

import offramp
from support import detectors

# The others run with --full.
QUICK = {"mask", "ssd"}
SIDES = ([3, 16, 16], [3, 40, 50], [3, 200, 200])


@pytest.mark.parametrize("name", detectors.DETECTORS)
def test_a_detector_is_one_saved_program(name, full, tmp_path):
    if not (full or name in QUICK):
        pytest.skip("runs with --full")
    model = detectors.create(name)
    example = ([detectors.image(40, 50)],)
    offramp.compile(model, example_inputs=example, shapes={"images.0": SIDES}).save(tmp_path / "m")
    program = offramp.load(tmp_path / "m")

    # In floats, 47 * (48 / 47) is below 48.
    images = [detectors.image(*sides) for sides in ((40, 50), (47, 60), (131, 70), (20, 150))]
    images += [detectors.image(33, 33, contrast=0), detectors.image_with_one_detection(model)]
    counts = []
    for image in images:
        (expected,), (actual,) = model([image]), program([image])
        detectors.assert_same_detections(actual, expected)
        counts.append(len(expected["boxes"]))
    assert min(counts[:4]) > 1
    assert counts[4:] == [0, 1]


def test_two_images_of_different_sizes(full):
    if not full:
        pytest.skip("runs with --full")
    model, shapes = detectors.create("faster"), {"images.0": SIDES, "images.1": SIDES}
    program = offramp.compile(model, example_inputs=([detectors.image(40, 50)] * 2,), shapes=shapes)
    for contrast in 1, 0:
        images = [detectors.image(47, 60, contrast), detectors.image(131, 70)]
        for actual, expected in zip(program(images), model(images), strict=True):
            detectors.assert_same_detections(actual, expected)


def test_a_size_that_is_rounded_twice_is_pytorchs():
    def resize(x):
        return x[: int(x.shape[0] * (48 / x.shape[0]))]

    module = torch.nn.Module()
    module.forward = resize
    program = offramp.compile(
        module, example_inputs=torch.ones(60), shapes={"x": ([48], [60], [200])}
    )
    lengths = {len(program(torch.ones(n))) - len(resize(torch.ones(n))) for n in range(48, 200)}
    assert lengths == {0}
    assert len(program(torch.ones(94))) == 47
