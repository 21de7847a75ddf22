"""NumPy versions of TensorRT's resize and grid sample layers."""

import itertools

import numpy as np

ROUNDINGS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "half_up": lambda at: np.floor(at + 0.5),
    "half_down": lambda at: np.ceil(at - 0.5),
}


def taps(at, interpolation, rounding, a=-0.75):
    """The places that coordinates read, each with its weight."""
    if interpolation == "nearest":
        return [(rounding(at).astype(int), np.ones_like(at))]
    found = []
    for step in (0, 1) if interpolation == "linear" else (-1, 0, 1, 2):
        place = np.floor(at) + step
        x = np.abs(at - place)
        near = ((a + 2) * x - (a + 3)) * x * x + 1
        far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
        weight = 1 - x if interpolation == "linear" else np.where(x <= 1, near, far)
        found.append((place.astype(int), weight))
    return found


def resize_coordinates(old, new, transformation):
    i = np.arange(new)
    if transformation == "align_corners":
        assert new > 1, "the formula divides by zero"
        return i * (old - 1) / (new - 1)
    return i * old / new if transformation == "asymmetric" else (i + 0.5) * old / new - 0.5


def resize(x, shape, *, interpolation, transformation, rounding, cubic_coefficient, **edges):
    assert x.dtype.name in ("float32", "float16", "bfloat16")
    assert len(shape) == x.ndim
    y = x.astype(float)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old == new:
            continue
        assert axis >= x.ndim - (2 if interpolation == "cubic" else 3)
        single = new == 1 and edges["upper_for_single_pixel"]
        at = np.zeros(1) if single else resize_coordinates(old, new, transformation)
        line = np.moveaxis(y, axis, -1)
        total = weights = 0
        for place, weight in taps(at, interpolation, ROUNDINGS[rounding], cubic_coefficient):
            index = np.clip(place, 0, old - 1)
            kept = weight * (index == place) if edges["exclude_outside"] else weight
            total = total + line[..., index] * kept
            weights = weights + kept
        y = np.moveaxis(total / weights, -1, axis)
    return y.astype(x.dtype)


def reflect(at, low, high):
    if high == low:
        return np.full_like(at, low)
    return high - np.abs((at - low) % (2 * (high - low)) - (high - low))


def grid_sample(x, grid, *, interpolation, mode, align_corners):
    assert x.ndim == grid.ndim in (4, 5)
    assert x.dtype == grid.dtype
    assert mode in ("clamp", "fill", "reflect")
    # NVIDIA does not say whether a cubic filter moves the point or its taps into range.
    assert interpolation != "cubic" or mode == "fill"
    per_axis = []
    for extent, along in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        low, high = (0, extent - 1) if align_corners else (-0.5, extent - 0.5)
        at = low + (along.astype(float) + 1) / 2 * (high - low)
        if mode != "fill":
            at = np.clip(reflect(at, low, high) if mode == "reflect" else at, 0, extent - 1)
        per_axis.append(
            [
                (np.clip(place, 0, extent - 1), weight * ((place >= 0) & (place < extent)))
                for place, weight in taps(at, interpolation, np.rint)
            ]
        )
    image = np.indices(grid.shape[:-1])[0]
    table = np.moveaxis(x.astype(float), 1, -1)
    y = 0
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        y = y + table[(image, *indices)] * np.prod(weights, 0)[..., None]
    return np.moveaxis(y, -1, 1).astype(x.dtype)
