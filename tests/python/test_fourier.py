"""torch.fft, and the short-time transforms."""

import pytest
import torch
from torch import fft

import offramp
from support import checks, formulas
from support.formulas import drawn
from support.torch_archives import VARIES, module_of

HANN = torch.hann_window(400)


def as_reals(*results):
    return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]


def family(x):
    z = torch.complex(x, x.flip(1))
    return as_reals(
        *(fft.fft(x), fft.ifft(z, 9, 1, "ortho"), fft.rfft(x, 4), fft.irfft(z), fft.irfft(z, 7, 1)),
        *(fft.hfft(z, norm="forward"), fft.ihfft(x), fft.fft2(z), fft.rfft2(x, (4, 9))),
        *(fft.irfftn(z, (-1, 5), (2, 1)), fft.hfft2(z), fft.ihfftn(x, dim=(2, 1))),
        *(fft.fftshift(z), fft.ifftshift(x, 1), fft.fftfreq(5, 0.1), fft.rfftfreq(6)),
    )


def test_the_family(tmp_path, full):
    calls = [(drawn(batch, 5, 6),) for batch in (2, 3)]
    on = ("cuda", "tensorrt") if full else ("tensorrt",)
    formulas.check(tmp_path, family, *calls, dynamic=[VARIES], on=on)


def there_and_back(x):
    spectrum = fft.rfft(x, norm="ortho")
    return as_reals(spectrum, fft.irfft(spectrum, x.shape[-1], norm="ortho"))


# Two stages, a large prime, and three stages.
@pytest.mark.parametrize("length", [1000, 2 * 1009, 65536])
def test_long_transforms_are_accurate_and_need_no_large_table(tmp_path, length, full):
    on = ("cuda", "tensorrt") if full or length < 5000 else ("tensorrt",)
    formulas.check(tmp_path, there_and_back, (drawn(1, length),), on=on, rtol=0, atol=5e-6)
    program = offramp.compile(tmp_path / "function.pt2", **checks.TENSORRT)
    assert program.report.to_dict()["regions"][0]["engine_bytes"] < 4_000_000


def test_a_real_bin_that_is_negative_has_an_angle_of_pi(tmp_path):
    def angles(x):
        return fft.rfft(x)[:, ::1009].angle()

    x = drawn(4, 2 * 1009) / 8 - torch.tensor([1, 0]).repeat(1009)
    formulas.check(tmp_path, angles, (x,))


def test_a_length_that_varies(tmp_path, full):
    on = ("cuda", "tensorrt") if full else ("cuda",)
    calls = [(drawn(2, length),) for length in (100, 37, 1021, 5000)]
    dynamic = [{1: VARIES[0]}]
    formulas.check(tmp_path, there_and_back, *calls, dynamic=dynamic, on=on, rtol=0, atol=5e-6)


def spectrogram(x):
    return torch.stft(x, 400, 160, window=HANN, return_complex=True).abs()


def test_a_spectrogram_of_any_length(tmp_path):
    calls = [(drawn(2, length),) for length in (1000, 1601)]
    formulas.check(tmp_path, spectrogram, *calls, dynamic=[{1: VARIES[0]}])


def short_time(x):
    window = torch.hamming_window(12)
    spectrum = torch.stft(x, 16, 5, 12, window, normalized=True, return_complex=True)
    both = torch.stft(x[0] * 1j, 16, window=HANN[100:116], center=False)
    return as_reals(
        *(spectrum, both, torch.istft(spectrum, 16, 5, 12, window, normalized=True, length=50)),
        torch.istft(both, 16, window=HANN[100:116], center=False, return_complex=True),
    )


def test_short_time_transforms_and_their_inverses(tmp_path):
    formulas.check(tmp_path, short_time, (drawn(2, 53),))


def test_under_torch_compile():
    def denoise(x, window):
        spectrum = torch.stft(x, 64, 16, window=window, return_complex=True)
        cleaned = torch.polar((spectrum.abs() - 1).relu(), spectrum.angle())
        return torch.istft(cleaned, 64, 16, window=window), fft.ifft(x)

    formulas.check_under_torch_compile(denoise, denoise, (drawn(2, 320), torch.hann_window(64)))


def test_windows_that_leave_gaps_have_no_inverse():
    spectrum = drawn(9, 4, dtype=torch.complex64)
    model = module_of(lambda z, window: torch.istft(z, 16, 16, window=window))
    program = offramp.compile(model, example_inputs=(spectrum, torch.ones(16)), **checks.CPU)
    with pytest.raises(offramp.Error, match="windows do not overlap"):
        program(spectrum, torch.hann_window(16))
