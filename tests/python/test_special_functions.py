"""The functions of torch.special that are series, over their whole range."""

import pytest
import torch
from torch import special

from support import formulas


def functions(x, positive, probability):
    return (
        *(x.lgamma(), positive.lgamma(), positive.digamma(), special.multigammaln(positive + 1, 3)),
        *(positive.polygamma(1), special.zeta(positive.clamp_max(20) + 1.1, 1.5)),
        *(x.erfc(), special.erfcx(positive), special.log_ndtr(x), special.log_ndtr(-positive)),
        *((probability * 2 - 1).erfinv(), special.ndtri(probability)),
        *(x.i0(), special.i1(x), special.i0e(positive), special.i1e(-positive)),
        torch.kaiser_window(9, False, 8.0, dtype=x.dtype),
    )


def arguments(dtype):
    x = torch.linspace(-8.87, 8.9, 60, dtype=dtype)
    tails = torch.logspace(-30, -1, 30, dtype=dtype)
    probability = torch.cat([tails, torch.linspace(0, 1, 30, dtype=dtype)])
    return x, torch.logspace(-6, 6, 60, dtype=dtype), probability


def test_in_float32(tmp_path, full):
    on = ("cuda", "tensorrt") if full else ("tensorrt",)
    formulas.check(tmp_path, functions, arguments(torch.float32), on=on, rtol=2e-5, atol=5e-6)


def test_in_float64(tmp_path):
    # PyTorch's own trigamma is no closer.
    formulas.check(tmp_path, functions, arguments(torch.float64), on=(), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("function", [torch.erfc, special.ndtri, special.log_ndtr])
def test_a_tail_keeps_its_relative_accuracy(tmp_path, function):
    x = torch.logspace(-30, -1, 30) if function is special.ndtri else torch.linspace(1, 9, 30)
    formulas.check(tmp_path, function, (x,), on=(), rtol=2e-5, atol=0)


def test_counts_and_digits(tmp_path):
    def function(n, x):
        return (
            *(
                n.bincount(minlength=3),
                *n.unique_consecutive(True, True),
                n.gcd(n.flip(0) * -6),
                n.lcm(n + 4),
            ),
            *((x * 1e-42).frexp()[1], *x.frexp(), x.nextafter(x.flip(0)).view(torch.int32)),
        )

    n, x = torch.tensor([4, 4, 0, 9, 9, 9, 4]), torch.tensor([0.0, -3, 0.5, 1e3, 7, -0.1, -2])
    formulas.check(tmp_path, function, (n, x), on=("cuda",))
