import shlex
from pathlib import Path

import pytest
import torch

import offramp
from offramp import _torchtrtc
from support import checks, command

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")

TARGET = "" if checks.HAS_GPU else "--target sm89"


class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3, stride=8)

    def forward(self, image):
        features = self.conv(image).relu()
        return features.flatten(2), features.mean((2, 3))


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 4)

    def forward(self, ids, scale):
        return self.table(ids) * scale


def traced(module, path, *examples):
    torch.jit._trace.trace(module.eval(), examples).save(path)
    return module


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return traced(Detector(), "ssd_traced.jit.pt", torch.randn(1, 3, 300, 300))


@pytest.fixture
def torchtrtc(capfd):
    """In this process, which has imported PyTorch already."""

    def run(line, status=0):
        actual = _torchtrtc.main(shlex.split(line))
        captured = capfd.readouterr()
        assert actual == status, captured.err
        return captured

    return run


def assert_close(program, model, image, tolerance):
    with torch.no_grad():
        for ours, theirs in zip(program(image), model(image.float()), strict=True):
            assert checks.relative_error(ours.numpy(), theirs.numpy()) < tolerance


def test_the_manuals_line_gives_a_working_program(torchtrtc, model):
    spec = "[(1,3,300,300); (1,3,512,512); (1, 3, 1024, 1024)]@fp16%contiguous"
    result = torchtrtc(f'ssd_traced.jit.pt ssd_trt.ts "{spec}" -p f16')
    assert result.out.count("checked: ") == 4
    program = offramp.load("ssd_trt.ts")
    assert [(port.name, port.dtype) for port in program.inputs] == [("image", "float16")]
    assert_close(program, model, torch.randn(1, 3, 400, 333).half(), 0.01)
    with pytest.raises(offramp.Error, match=r"300\.\.1024"):
        program(torch.zeros(1, 3, 200, 300).half())


def test_a_range_of_batches_is_built_on_tensorrt(torchtrtc, model):
    result = torchtrtc(
        'ssd_traced.jit.pt m.ts -p f16 "[(1,3,224,224);(8,3,224,224);(32,3,224,224)]@f16" '
        f"--require-full-compilation --workspace-size=1000000000 {TARGET}"
    )
    assert "tensorrt   100%" in result.out
    assert "left out" not in result.err
    assert "1000000000" in command.succeeds("inspect", "m.ts", "--json").stdout
    assert_close(offramp.load("m.ts"), model, torch.randn(3, 3, 224, 224).half(), 0.01)


def test_several_inputs_of_other_types(torchtrtc):
    ids, scale = torch.tensor([[1, 4, 2]], dtype=torch.int32), torch.tensor(3.0)
    lookup = traced(Lookup(), "lookup.pt", ids, scale)
    result = torchtrtc('lookup.pt m.ts "[(1,1);(1,3);(4,9)]@i32" "()" --disable-tf32 -p i8')
    assert "no ranges to quantize by" in result.err
    torch.testing.assert_close(offramp.load("m.ts")(ids, scale), lookup(ids, scale))


def test_the_check_fails_beyond_its_thresholds(torchtrtc):
    line = 'ssd_traced.jit.pt m.ts "(1,3,32,32)" -p fp16 --atol=1e-8 --rtol=1e-5'
    assert "the check failed: output 0 at 1x3x32x32 is off by" in torchtrtc(line, 1).err
    assert "check" not in "".join(torchtrtc(f"{line} --no-threshold-check"))


def test_an_operator_is_kept_off_tensorrt(torchtrtc):
    result = torchtrtc(f'ssd_traced.jit.pt m.ts "(1,3,32,32)" --teo=aten::relu {TARGET}')
    assert "forced to fall back" in result.out


def test_a_bare_plan_is_saved_and_embedded(torchtrtc, model):
    torchtrtc(f'ssd_traced.jit.pt m.engine "(1,3,32,32)" --save-engine {TARGET}')
    assert Path("m.engine").read_bytes()[1:4] == b"trt"
    if not checks.HAS_GPU:
        assert "GPU" in torchtrtc("m.engine m.ts --embed-engine -d gpu", status=1).err
        return
    torchtrtc("m.engine m.ts --embed-engine -d gpu")
    assert_close(offramp.load("m.ts"), model, torch.randn(1, 3, 32, 32), 0.01)


@pytest.mark.skipif(checks.HAS_GPU, reason="TensorRT takes the model here")
def test_tuning_is_left_out_aloud_with_no_gpu(torchtrtc):
    result = torchtrtc('ssd_traced.jit.pt m.ts "(1,3,32,32)" --sparse-weights')
    assert "left out: sparsity" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('m.ts "(1,3,9,9)" --tem=Block --use-strict-types', "has no --tem, --use-strict-types"),
        ("m.ts", "forward(image) needs a spec for each input, but there are 0"),
        ('m.ts "(1,3,9 9)"', "is not an input spec"),
        ('m.ts "[(2,3);(1,3);(4,3)]"', "rise from min to max"),
        ('m.ts "(1,3,9,9)@f8"', 'there is no type "f8"'),
        ('m.ts "(1,3,9,9)%chw32"', 'there is no format "chw32"'),
        ('m.ts "(1,3,9,9)" -p bool', 'there is no precision "bool"'),
        ('m.ts "(1,3,9,9)" --rtol=nan', "not a number of 0 or more"),
        ('ssd_traced.jit.pt "(1,3,9,9)"', "would replace a file that is being read"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(torchtrtc, arguments, message):
    assert message in torchtrtc(f"ssd_traced.jit.pt {arguments}", status=2).err
    assert not Path("m.ts").exists()


def test_a_file_or_a_shape_that_does_not_fit_is_named(torchtrtc):
    Path("m.onnx").write_bytes(b"\x08\x07")
    assert "is not TorchScript" in torchtrtc('m.onnx m.ts "(1,3)"', status=1).err
    assert "3 channels" in torchtrtc('ssd_traced.jit.pt m.ts "(1,5,9,9)"', status=1).err


def test_the_command_is_pythons_and_the_native_one_says_so():
    assert "--save-engine" in command.succeeds("torchtrtc", "--help").stdout
    result = command.run("torchtrtc", "ssd_traced.jit.pt", "m.ts", program=command.NATIVE)
    assert result.returncode == 1
    assert "python -m offramp torchtrtc" in result.stderr
