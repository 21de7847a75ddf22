"""torch.linalg on batches of small matrices."""

import pytest
import torch
from torch import linalg

import offramp
from support import checks, formulas
from support.formulas import drawn
from support.torch_archives import VARIES, module_of
from support.torch_functions import export


def regular(*batch, order, seed=0, dtype=torch.float32):
    """Well conditioned, but only with pivoting."""
    noise = drawn(*batch, order, order, seed=seed, dtype=dtype) / (3 * order**0.5)
    return (noise + torch.eye(order)).roll(1, -2)


def test_a_batch_of_three_by_three_systems(tmp_path):
    calls = [(regular(batch, order=3), drawn(batch, 3, 2)) for batch in (5, 300)]
    formulas.check(tmp_path, linalg.solve, *calls, dynamic=[VARIES, VARIES])


def eliminations(a, b):
    positive = a @ a.mT
    factors = linalg.lu_factor(a)
    return (
        *(linalg.solve(a[0], b), linalg.solve(a, b.mT, left=False), linalg.inv(a)),
        *(linalg.det(a), *linalg.slogdet(a), *factors, *linalg.lu(b), linalg.lu_solve(*factors, b)),
        *(linalg.cholesky(positive), linalg.solve_triangular(positive, b, upper=True)),
    )


def decompositions(a, b):
    """Without the signs of singular vectors and eigenvectors, which are anybody's choice."""
    u, s, vh = linalg.svd(b, full_matrices=False)
    values, vectors = linalg.eigh(a + a.mT)
    return (
        *(*linalg.qr(b), s, u * s[:, None] @ vh, u.mT @ u, linalg.pinv(b)),
        *(values, vectors * values[:, None] @ vectors.mT, linalg.matrix_exp(a * 3) / 10),
    )


# A thread takes a matrix of the first order, and a block one of the second.
@pytest.mark.parametrize("order", [3, 11])
@pytest.mark.parametrize("function", [eliminations, decompositions])
def test_factorizations(tmp_path, function, order, full):
    on = ("cuda",) if full else ()
    formulas.check(tmp_path, function, (regular(2, order=order), drawn(2, order, 3)), on=on)


def triangular_factor(a):
    return linalg.qr(a, "r").R


def cholesky(a):
    return torch.cholesky_solve(a, linalg.cholesky(a @ a.mT))


@pytest.mark.parametrize("function", [linalg.inv, triangular_factor, cholesky, linalg.svdvals])
def test_the_loops_that_tensorrt_gets(tmp_path, function):
    formulas.check(tmp_path, function, (regular(2, order=9),), on=("tensorrt",))


@pytest.mark.parametrize(("order", "function"), [(2, linalg.inv), (4, linalg.det), (4, cholesky)])
def test_narrow_matrices_on_tensorrt(tmp_path, order, function):
    formulas.check(tmp_path, function, (regular(order=order),), on=("tensorrt",))


def test_an_order_that_varies(tmp_path):
    def function(a):
        return linalg.inv(a), linalg.qr(a, "r").R, linalg.svdvals(a[:, :6])

    # The last does not fit a block's shared memory.
    calls = [(regular(2, order=order),) for order in (8, 7, 70)]
    order = torch.export.Dim("order", min=7, max=100)
    formulas.check(tmp_path, function, *calls, dynamic=[{1: order, 2: order}], on=("cuda",))


def test_matrices_of_low_rank_and_of_any_scale(tmp_path):
    def function(x):
        scale = x.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
        u, s, vh = linalg.svd(x)
        product = u[..., :3] * s[:, None] @ vh
        return product / scale, u.mT @ u, linalg.matrix_rank(x), linalg.pinv(x) * scale

    low = torch.tensor([[1.0, 2, 3], [2, 4, 6], [1, 0, 1], [0, 0, 0]])
    formulas.check(
        tmp_path, function, (torch.stack([low, low * 1e25, low * 1e-25, low * 0]),), on=()
    )


def test_double_precision_and_complex_systems():
    def function(a, z):
        return linalg.solve(z, a[0] * 1j), linalg.matrix_exp(z), linalg.eigvalsh(a), linalg.pinv(a)

    inputs = regular(2, order=6, dtype=torch.float64), regular(order=6, dtype=torch.complex128)
    program = offramp.compile(module_of(function), example_inputs=inputs, **checks.CPU)
    assert "pytorch" not in checks.backends_of(program.report)
    torch.testing.assert_close(program(*inputs), function(*inputs), rtol=0, atol=1e-13)


def _faults(options, path):
    program = offramp.compile(path, **options)
    good = torch.eye(3).expand(2, 3, 3).contiguous()
    bad = torch.stack([good[0], torch.tensor([[1.0, 2, 0], [2, 4, 0], [0, 0, 1]])])
    with pytest.raises(offramp.Error, match="a matrix is singular"):
        program(bad, good, good)
    with pytest.raises(offramp.Error, match="not positive-definite"):
        program(good, bad, good)
    assert program(good, good, bad)[2].tolist() == linalg.inv_ex(bad).info.tolist() == [0, 2]


@checks.on_each_backend
def test_what_pytorch_refuses_is_an_error(tmp_path, backend):
    def function(a, b, c):
        return linalg.inv(a), linalg.cholesky(b), linalg.inv_ex(c).info

    examples = [regular(2, order=3) for _ in range(3)]
    checks.call_on(backend, _faults, export(tmp_path, function, examples))


def test_under_torch_compile():
    def function(a, b):
        return *eliminations(a, b), *decompositions(a, b)

    call = regular(2, order=4), drawn(2, 4, 3)
    formulas.check_under_torch_compile(function, function, call, rtol=1e-4, atol=1e-5)
