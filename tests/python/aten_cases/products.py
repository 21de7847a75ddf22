import torch
from torch.nn import functional

from aten_cases.case import case, floats, integers, weights

MATRIX = weights(5, 4)
BIAS = weights(5)
FORMS = weights(5, 4, 4)
CLASS_WEIGHTS = weights(4).abs()
REDUCTIONS = ("none", "mean", "sum")


@case(floats("N", "T", 4), floats("N", 4, 3))
def matrix_products(x, y):
    vector = x[0, 0]
    return (
        functional.linear(x, MATRIX, BIAS),
        functional.linear(x, vector),
        functional.bilinear(x, x.cos(), FORMS, BIAS),
        x @ y[0],
        vector @ y,
        x.bmm(y),
        x[0].mm(y[0]),
        x[0].mv(vector),
        vector.dot(vector),
        torch.addmm(y[0, 0], x[0], y[0], beta=2, alpha=0.5),
        torch.addmm(y[0, 0] * torch.nan, x[0], y[0], beta=0),
        torch.baddbmm(y[:, :1], x, y, alpha=3),
        torch.addbmm(y[0, 0], x, y),
        torch.addmv(BIAS, MATRIX, vector),
        torch.linalg.multi_dot([y[0].T, MATRIX.T, BIAS]),
    )


@case(floats("N", "T", 3), floats("N", 3, 3))
def other_products(x, y):
    return (
        torch.einsum("bti,bij->bjt", x, y),
        torch.einsum("...ii", y),
        torch.outer(x[0, :, 0], y[0, 0]),
        torch.addr(y[0], x[0, 0], y[0, 0], beta=2),
        torch.inner(x, y[0]),
        torch.tensordot(x, y, ([0, -1], [0, 1])),
        torch.kron(y[1], y[0, 0]),
        torch.linalg.cross(x, y[:, :1]),
        torch.linalg.vecdot(x, y[0, 0]),
        torch.linalg.det(y),
    )


@case(floats("N", 6, 3), floats(30, 3))
def distances(x, y):
    return (
        *(torch.cdist(x, y[:4], p) for p in (0, 1, 2, 3, torch.inf)),
        torch.cdist(x, y + 3),
        functional.pdist(x[0]),
        functional.pairwise_distance(x, y[0], keepdim=True),
        functional.cosine_similarity(x, y[:6], -1),
    )


@case(floats("N", 4), floats("N", 4))
def elementwise_losses(x, y):
    return (
        *(functional.mse_loss(x, y, reduction=reduction) for reduction in REDUCTIONS),
        functional.l1_loss(x, y),
        functional.smooth_l1_loss(x, y, beta=0.5),
        functional.huber_loss(x, y, delta=0.7),
        functional.binary_cross_entropy(x[0].sigmoid(), y[0].sigmoid(), CLASS_WEIGHTS),
        functional.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=CLASS_WEIGHTS),
        functional.kl_div(x, y.relu(), reduction="sum"),
        functional.kl_div(x, y, reduction="none", log_target=True),
        functional.soft_margin_loss(x, y.sign()),
        functional.hinge_embedding_loss(x, y.sign()),
        functional.margin_ranking_loss(x, y, y.sign(), 0.3),
    )


@case(floats("N", 4, "T"), integers("N", "T", high=4))
def classification_losses(x, y):
    return (
        functional.nll_loss(x, y, CLASS_WEIGHTS, ignore_index=2),
        functional.nll_loss(x[0, :, 0], y[0, 0], reduction="none"),
        functional.cross_entropy(x, y),
    )


@case(floats(3, 4, 5), integers(3, 5, high=4))
def smoothed_losses(x, y):
    return (
        functional.cross_entropy(x, x.softmax(1), CLASS_WEIGHTS, label_smoothing=0.2),
        *(
            functional.cross_entropy(
                x, y, CLASS_WEIGHTS, ignore_index=1, reduction=reduction, label_smoothing=0.1
            )
            for reduction in REDUCTIONS
        ),
    )
