import torch
from torch.nn import functional

from aten_cases.case import bools, case, floats, given, integers, weights

TABLE = weights(6, 3)


@case(floats("N", 4, 5, 3), integers("T", low=-3, high=3), integers(2, 1, high=3))
def advanced_index(x, i, j):
    return x[:, i], x[:, i, j], x[:, i, :, j], x[..., j, i], x[j % 2, i], x[:, j[0], i.int()]


@case(floats("N", 4, 3), bools("N", 4), falls_back={"nonzero"})
def boolean_index(x, mask):
    return x[mask], x[:, mask[0]], x[mask, 1], x.masked_select(mask[..., None])


@case(bools("N", 4), falls_back={"nonzero"})
def nonzero(mask):
    return mask.nonzero(), mask.float().argwhere(), *torch.where(mask)


@case(integers("T", 2, high=2), falls_back={"unique"})
def unique(x):
    return x.unique(), *x.unique(True, True, True), *x.unique(True, True, True, 0)


@case(floats("N", 4, 5), integers("N", 2, 3, high=4), integers("T", high=4))
def gathers(x, i, j):
    return (
        x.gather(1, i),
        x.index_select(-1, j),
        x.index_select(1, j[0]),
        x.take(-j),
        x[0].take_along_dim(i[0, :, :1], 0),
        functional.embedding(i, TABLE, padding_idx=1),
        functional.embedding(j, x[0].clone(), max_norm=2.0),
        functional.one_hot(j, 6),
    )


@case(floats("N", 4, 5), floats("N", 2, 5), given([3, 1]))
def index_writes(x, values, i):
    return (
        x.index_copy(1, i, values),
        x.index_fill(-1, i, 2),
        x.index_put((i - 2,), values[0, 0]),
        torch.ops.aten.index_put(x, [None, i, -i], values[:, :, 0]),
        torch.ops.aten.index_put(x[..., None], [None, i, None, i * 0], values.transpose(0, 1)),
        x.put(i, values[0, 0, :2]),
    )


@case(floats("N", 4, 5), bools("N", 4))
def mask_writes(x, mask):
    return (
        x.index_put((mask,), torch.tensor(2.0)),
        x.index_put((mask,), x[0, 0], accumulate=True),
        torch.ops.aten.index_put(x, [None, mask[0]], x[:, :1]),
        x.masked_scatter(mask[..., None], x.flip(0)),
        mask.nonzero_static(size=5, fill_value=-2),
    )


@case(floats("N", 4), given([[3, 0], [1, 2]]), floats("N", 3))
def scatters(x, i, source):
    return x.scatter(1, i, source), x.scatter(-1, i, 7), x[0, 0].scatter(0, i[0, 1], 1.5)


@case(
    floats("N", 4),
    integers("N", 4, high=3),
    floats("N", 4),
    falls_back={"scatter_elements", "scatter_nd"},
)
def scatter_reductions(x, i, source):
    kinds = [(name, own) for name in ("prod", "mean", "amax", "amin") for own in (True, False)]
    return (
        x.scatter_add(1, i, source),
        x.scatter(1, i, 2, reduce="multiply"),
        x.index_add(1, i[0], source, alpha=2),
        x.index_put((i[0] % 2, i[1]), source[0], accumulate=True),
        (x * 9).long().scatter_reduce(1, i, (source * 9).long(), "mean"),
        *(x.scatter_reduce(1, i, source, name, include_self=own) for name, own in kinds),
        *(x.index_reduce(1, i[0], source, name, include_self=own) for name, own in kinds),
    )


@case(integers("T", high=6), given([0, 2, 2]), falls_back={"scatter_elements", "scatter_nd"})
def embedding_bags(i, offsets):
    return (
        functional.embedding_bag(i, TABLE, offsets, mode="sum", per_sample_weights=i / 2),
        functional.embedding_bag(i, TABLE, offsets, mode="mean", padding_idx=-2),
        functional.embedding_bag(i, TABLE, offsets, mode="max"),
        functional.embedding_bag(i[:2], TABLE, offsets, include_last_offset=True),
    )


@case(floats(2, "T", 4), floats(3, 4))
def diagonals(x, matrix):
    return (
        x.tril(),
        x.triu(-1),
        (x > 0).tril(2),
        x.diag_embed(-1, 0, 2),
        x[0, 0].diag(2),
        matrix.diag(1),
        matrix.diag(-1),
        matrix.trace(),
        matrix.diagflat(),
        matrix[tuple(torch.triu_indices(3, 4, 1))],
        matrix[tuple(torch.tril_indices(3, 4, -1))],
    )
