"""Complex tensors, which a graph holds as pairs of reals."""

import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import offramp
from support import checks, command, formulas
from support.formulas import drawn
from support.torch_archives import VARIES, module_of
from support.torch_functions import export


def numbers(*shape, seed=0):
    return drawn(*shape, dtype=torch.complex64, seed=seed)


def on_pairs(function):
    """As a function of real tensors that gives real tensors."""

    def wrapped(*pairs):
        results = function(*map(torch.view_as_complex, pairs))
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]

    return wrapped


def arithmetic(z, w):
    x = z.real
    return (
        *(z + w, z - 2j, z * w, z * x, z / w, x / z, z / 3, torch.add(z, w, alpha=1 - 2j)),
        *(z.conj() * w, z.imag, z.abs(), z.angle(), z.sgn(), z == z.conj().conj(), z.isnan()),
        *(z.exp(), z.log(), z.sqrt(), z**2, z**w, 2**z, z.log1p(), z.expm1(), z.sigmoid()),
        *(z.sin(), z.cosh(), z.tanh(), torch.polar(x.abs(), w.imag), torch.complex(x, w.real[0])),
        *(x.to(torch.complex64), z.bool(), torch.zeros_like(z), z.view(torch.float32)),
    )


def movement(z, w):
    index = torch.tensor([2, 0, 2])
    return (
        *(z.T, z.mH, z.flatten(), z[1:, ::2], z[:, index], z[:, :1].expand(-1, 3), z.flip(1)),
        *(torch.cat([z, w.real]), torch.stack([z, w], -1), z.roll(1, 1), z.tril(), z.repeat(2, 1)),
        *(torch.where(z.real > 0, z, 1j), functional.pad(z, (1, 2), value=3), z.unfold(1, 2, 1)),
        *(z.gather(1, index[None]), z.index_copy(1, index[:2], w[:, :2]), z.diagonal()),
    )


def sums(z, w):
    return (
        *(z @ w.mH, torch.einsum("ij,ik->kj", z, w), z[0].vdot(w[0]), torch.linalg.vecdot(z, w)),
        *(z.sum(0), z.mean(), z.cumsum(1), z.prod(1), z.var(1), torch.linalg.vector_norm(z)),
        functional.conv1d(z[:2, None], w[:2, None, :3], w[0, :2]),
    )


def writes(z, w):
    y = z.clone()
    y[:, 1] = w[:, 0]
    y.imag[0] = 5
    y.conj()[1].mul_(1j)
    torch.view_as_real(y)[:, 2].neg_()
    return (y,)


@pytest.mark.parametrize("function", [arithmetic, movement, sums, writes])
def test_operators(tmp_path, function, full):
    on = ("cuda", "tensorrt") if full or function is writes else ("tensorrt",)
    calls = [(drawn(rows, 4, 2), drawn(rows, 4, 2, seed=1)) for rows in (5, 7)]
    if function is sums:  # PyTorch's export fixes the sizes of some.
        formulas.check(tmp_path, on_pairs(sums), calls[0], on=on)
    else:
        formulas.check(tmp_path, on_pairs(function), *calls, dynamic=[VARIES, VARIES], on=on)


def test_functions_at_zero_on_the_cut_and_far_out(tmp_path):
    def function(z):
        return z.abs(), z.angle(), z.sqrt(), z.log(), z.sgn(), z**0.3, (z + 1j) / (z + 2)

    parts = [[0, 0], [-4, 0], [-4, -0.0], [3e30, 4e30], [3e-30, -4e-30]]
    formulas.check(tmp_path, on_pairs(function), (torch.tensor(parts),), on=())


def rotary(x, angles):
    turns = torch.polar(torch.ones_like(angles), angles)
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns[:, None]).flatten(-2).type_as(x)


def test_a_rotary_embedding(tmp_path):
    calls = [(drawn(2, length, 3, 16), drawn(length, 8)) for length in (5, 9)]
    formulas.check(tmp_path, rotary, *calls, dynamic=[{1: VARIES[0]}, VARIES])


def test_a_rotary_embedding_by_a_table_is_one_kernel(debug_log, capfd):
    def forward(self, x):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.turns[: x.shape[1], None]).flatten(-2).type_as(x)

    offramp.compile(
        module_of(forward, turns=numbers(512, 32)),
        example_inputs=drawn(2, 9, 8, 64).half(),
        dynamic_shapes=[{1: torch.export.Dim("length", max=500)}],
        backends=["cuda"],
        target="sm90",
        require_full=True,
    )
    assert len(re.findall("a step does (.*) by one of", capfd.readouterr().err)) == 1


def filtered(self, z, gain):
    self.total.add_(z.sum(0))
    return {"spectrum": (z * self.taps * gain).mH, "total": self.total.abs()}


def filter_module():
    return module_of(filtered, taps=numbers(4, 2).conj()[:, 1], total=numbers(4))


def test_inputs_outputs_buffers_and_state_may_be_complex(tmp_path):
    model = filter_module()
    examples = numbers(3, 4), torch.tensor(2.0)
    compiled = offramp.compile(model, example_inputs=examples, dynamic_shapes=[VARIES, None])
    assert (compiled.inputs[0].dtype, compiled.inputs[0].shape[1:]) == (np.float32, (4, 2))
    compiled.save(tmp_path / "model.ofr")
    program = offramp.load(tmp_path / "model.ofr")
    for z in numbers(5, 4), numbers(4, 2).mH:
        torch.testing.assert_close(program(z, examples[1]), model(z, examples[1]))
    z = numbers(2, 4)
    expected = model(z, examples[1])["spectrum"].numpy(force=True)
    actual = program(z.numpy(), np.float32(2))["spectrum"]
    checks.assert_same([actual.copy().view(np.float32)], [expected.copy().view(np.float32)])
    with pytest.raises(offramp.Error, match=r"z is a .*Tensor, but must be a complex tensor"):
        program(z.real, examples[1])


def test_a_complex_array_in_a_file_is_read_as_pairs(tmp_path):
    path, z = export(tmp_path, torch.conj_physical, [numbers(3, 4)]), numbers(4, 3).T
    np.save(tmp_path / "z.npy", z.numpy())
    command.succeeds(
        "run", path, "--input", f"inputs_0={tmp_path}/z.npy", "-o", tmp_path / "out.npz"
    )
    checks.assert_same(dict(np.load(tmp_path / "out.npz")), [torch.view_as_real(z.conj_physical())])


def test_a_complex_input_is_written_in_place():
    program = offramp.compile(module_of(lambda z: z.mul_(1j).abs()), example_inputs=numbers(3))
    z = numbers(3)
    program(z)
    torch.testing.assert_close(z, numbers(3) * 1j)
    with pytest.raises(offramp.Error, match="conjugated view"):
        program(z.conj())


def test_under_torch_compile():
    calls = (numbers(3, 4), 0.5j), (numbers(4, 3).mH, 0.5j)
    formulas.check_under_torch_compile(filter_module(), filter_module(), *calls)


def test_an_operator_that_is_left_to_pytorch_may_take_and_give_complex_tensors():
    model = module_of(lambda z: (z * 2).asin().exp())
    program = offramp.compile(model, example_inputs=numbers(3))
    torch.testing.assert_close(program(numbers(3)), model(numbers(3)))


def test_what_has_no_complex_form_is_refused_in_a_file(tmp_path):
    with pytest.raises(offramp.Error, match="asin of complex numbers"):
        offramp.compile(export(tmp_path, torch.asin, [numbers(3)]))


def test_normal_numbers_have_half_their_variance_in_each_part(tmp_path):
    z = torch.zeros(20_000, dtype=torch.complex64)
    noise = offramp.compile(export(tmp_path, torch.randn_like, [z]), seed=0, **checks.CPU)(z)
    torch.testing.assert_close(
        torch.view_as_real(noise).T.cov(), torch.eye(2) / 2, atol=0.03, rtol=0
    )
