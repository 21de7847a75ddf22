import re

import pytest
import torch

import offramp
from support import checks, command, emulator, models
from support.checks import CPU, CUDA, HAS_GPU, TENSORRT, drivers

MODEL = models.model(
    """(float[batch, length, 4] x, float[batch, 1, 3] bias) => (float[batch, length, 3] y) {
        product = MatMul(x, w)
        y = Add(product, bias)
    }""",
    w=models.floats(4, 3),
)
# Many short rows, or few long ones.
PROFILES = [
    {"x": ((1, 1, 4), (8, 2, 4), (16, 4, 4))},
    {"x": ((1, 32, 4), (1, 48, 4), (2, 64, 4))},
]
INSIDE = [(16, 4), (2, 64), (1, 1), (1, 32), (16, 4)]
OUTSIDE = [(16, 64), (1, 5), (17, 1), (1, 65)]
RANGES = '"x" from [1, 1, 4] to [16, 4, 4], or for "x" from [1, 32, 4] to [2, 64, 4]'


def assert_right(program, sizes):
    for batch, length in sizes:
        inputs = models.seeded_inputs(MODEL, batch=batch, length=length)
        checks.assert_same(program.run(inputs), checks.onnx_runtime(MODEL, inputs))


def assert_refused(program, sizes):
    for batch, length in sizes:
        message = f"has shape [{batch}, {length}, 4], but it was compiled for {RANGES}"
        with pytest.raises(offramp.Error, match=re.escape(message)):
            program.run(models.seeded_inputs(MODEL, batch=batch, length=length))


def check_profiles(options, path):
    for grows in (False, True):
        program = offramp.compile(MODEL, **options, profiles=PROFILES, grow_profiles=grows)
        assert checks.backends_of(program.report)[0] == options["backends"][0]
        program.save(path)
        for each in (program, offramp.load(path)):
            (assert_right if grows else assert_refused)(each, OUTSIDE)
            assert_right(each, INSIDE)


@pytest.mark.parametrize(
    "options", [{"backends": ["reference"]}, CPU, TENSORRT], ids=lambda given: given["backends"][0]
)
def test_a_call_must_fit_one_profile_unless_they_grow(options, tmp_path):
    check_profiles(options, tmp_path / "m.ofr")


def test_the_same_on_cuda(tmp_path):
    emulator.on_a_gpu(check_profiles, CUDA, tmp_path / "m.ofr")


def engines_built(capfd):
    return re.findall(r"building an engine of \d+ nodes? for (.*)", capfd.readouterr().err)


@pytest.mark.parametrize("driver", drivers())
@pytest.mark.parametrize("grows", [False, True])
def test_each_profile_has_an_engine_that_is_saved(driver, grows, tmp_path, capfd, debug_log):
    options = TENSORRT | {"profiles": PROFILES, "grow_profiles": grows}
    program = offramp.compile(MODEL, **options, tensorrt_driver=driver)
    checks.assert_one_engine(program)
    assert engines_built(capfd) == [
        "batch in 1..16, length in 1..4",
        "batch in 1..2, length in 32..64",
    ]
    if HAS_GPU and grows:
        assert_right(program, [(16, 64), (15, 60)])
        assert len(engines_built(capfd)) == 1
    program.save(tmp_path / "m.ofr")
    loaded = offramp.load(tmp_path / "m.ofr", tensorrt_driver=driver)
    assert_right(loaded, INSIDE + [(16, 64)] * grows)
    assert loaded.report.to_dict()["regions"] == program.report.to_dict()["regions"]
    assert engines_built(capfd) == []


def test_one_fixed_shape_can_grow():
    program = offramp.compile(MODEL, **CPU, shapes={"x": (2, 3, 4)}, grow_profiles=True)
    assert_right(program, [(2, 3), (1, 2000)])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_a_repeated_flag_starts_another_profile(order, tmp_path):
    ranges = ["x=1x1x4:8x2x4:16x4x4", "x=1x32x4:1x48x4:2x64x4"]
    ranges += ["bias=1x1x3:8x1x3:16x1x3", "bias=1x1x3:1x1x3:2x1x3"]
    flags = [f"--shape={ranges[index]}" for index in order]
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    command.succeeds(
        "compile", tmp_path / "m.onnx", "-o", tmp_path / "m.ofr", "--backends=reference", *flags
    )
    program = offramp.load(tmp_path / "m.ofr")
    assert_right(program, INSIDE)
    with pytest.raises(offramp.Error, match=re.escape('[2, 1, 3] and "x" from [1, 32, 4]')):
        program.run(models.seeded_inputs(MODEL, batch=16, length=64))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiles": PROFILES[0]}, "profiles: it must be a list"),
        ({"profiles": [{}]}, "profile 1 is empty"),
        ({"profiles": [*PROFILES, {"bias": (1, 1, 3)}]}, "must name the same inputs"),
        ({"profiles": [*PROFILES, {"x": (1, 4)}]}, "different ranks"),
        ({"profiles": [*PROFILES, {"x": (1, 1, 5)}]}, "the model fixes axis 2"),
        ({"profiles": [*PROFILES, {"x": (1, 1, 5)}], "grow_profiles": True}, "fixes axis 2"),
        ({"profiles": [{"x": ((2, 1, 4), (1, 1, 4), (3, 1, 4))}]}, "ascend"),
        ({"profiles": [{"z": (1,)}]}, 'a shape is given for "z"'),
        ({"profiles": PROFILES, "shapes": {"x": (1, 1, 4)}}, "in both shapes and profiles"),
        (
            {"profiles": [{"x": (n, 1, 4), "bias": (3 - n, 1, 3)} for n in (1, 2)]},
            'its size "batch" must lie in 1..1',
        ),
        ({"grow_profiles": True}, "grow_profiles needs shapes or profiles"),
    ],
)
def test_profiles_that_make_no_sense_are_refused(options, message):
    with pytest.raises(offramp.OptionError, match=re.escape(message)):
        offramp.compile(MODEL, **CPU, **options)


@pytest.mark.parametrize("grows", [False, True])
def test_a_pytorch_export_keeps_its_own_limit(grows):
    module, rows = torch.nn.Linear(4, 3).eval(), torch.export.Dim("rows", max=100)
    exported = torch.export.export(module, (torch.zeros(2, 4),), dynamic_shapes=({0: rows},))
    profiles = [{"input": (2, 4)}, {"input": (8, 4)}]
    program = offramp.compile(exported, **CPU, profiles=profiles, grow_profiles=grows)
    for count in (2, 8, 100) if grows else (2, 8):
        x = torch.from_numpy(models.floats(count, 4))
        torch.testing.assert_close(program(x), module(x))
    with pytest.raises(offramp.Error, match=r"1\.\.100" if grows else r"of \[2, 4\], or for"):
        program(torch.zeros(101, 4))
