import torch
from torch.nn import functional

from aten_cases.case import case, floats, integers


@case(floats("N", 3), integers("N", 3, high=9), floats("T"))
def joins(x, y, vector):
    return (
        torch.cat([x, y, torch.empty(0)], -1),
        torch.stack([x, y], -2),
        torch.hstack([vector, x[0, 0]]),
        torch.vstack([x, x[0]]),
        torch.dstack([x, y]),
        torch.column_stack([x, x[:, 0]]),
        torch.block_diag(x, vector, y),
        torch.cartesian_prod(vector, x[0]),
        *torch.meshgrid(vector, x[:, 0], x[0], indexing="xy"),
    )


@case(floats("N", "T", 3))
def repeats(x):
    return (
        x.repeat(2, 1, 2, 3),
        x[0].repeat(x.shape[0], 1),
        x.tile(2),
        x.repeat_interleave(2, 1),
        x.repeat_interleave(3),
    )


@case(floats("T", 2), integers("T", high=3), falls_back={"scatter_elements", "read_sizes"})
def repeats_by_counts(x, counts):
    return x.repeat_interleave(counts, 0), torch.repeat_interleave(counts)


@case(floats("N", "T", 3))
def turns(x):
    return (
        x.flip(0, -1),
        x.fliplr(),
        x.flipud(),
        x.rot90(-1, (2, 1)),
        x.roll(4),
        x.roll((-11, 1, 2), (1, 2, 1)),
        x.roll(x.shape[0], 1),
        x.diff(2, 1, append=x[:, :1]),
        (x > 0).diff(),
    )


@case(floats("N", 2, "H", "W"))
def pads(x):
    modes = ("constant", "reflect", "replicate", "circular")
    return (
        *(functional.pad(x, (2, 1, 0, 3), mode) for mode in modes),
        *(functional.pad(x[0], (-1, 3), mode) for mode in modes),
        functional.pad(x, (0, x.shape[0], -1, -2, 1, 1), value=-torch.inf),
    )


@case(floats("N", 8, 4, 6))
def shuffles(x):
    return (
        functional.pixel_shuffle(x, 2),
        functional.pixel_unshuffle(x[0], 2),
        functional.channel_shuffle(x, 2),
    )


@case(floats("N", 2, 7, 8))
def columns(x):
    geometry = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": 1, "stride": (1, 2)}
    patches = functional.unfold(x, **geometry)
    return patches, functional.fold(patches, (7, 8), **geometry), functional.unfold(x[0], 2)
