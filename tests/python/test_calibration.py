"""Calibration, its table, and TensorRT's caches."""

import json
import struct

import numpy as np
import onnx
import pytest

import offramp
from support import checks, command, emulator, models
from support.quantizable import Encoder, case

TEXT = """(float[N,32] x) => (float[N,8] y) {
    [up] h = MatMul(x, a)  r = Relu(h)  [down] y = MatMul(r, b)
}"""
A, B = models.floats(32, 16), models.floats(16, 8)
MODEL = models.model(TEXT, a=A, b=B)
SAMPLES = [{"x": models.floats(rows, 32)} for rows in (700, 1, 1300)]
ALL = np.concatenate([sample["x"] for sample in SAMPLES])
INT8 = checks.CPU | {"precision": "int8"}


def table_of(path, options, model=MODEL, samples=SAMPLES):
    # An iterator can be read only once.
    offramp.calibrate(model, path, samples=iter(samples), **options)
    return json.loads(path.read_text())


@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_the_table_holds_what_numpy_finds(where, tmp_path):
    options = {"calibration_method": "percentile=99"} | (checks.CPU if where == "cpu" else {})
    call = emulator.on_a_gpu if where == "gpu" else lambda function, *rest: function(*rest)
    table = call(table_of, tmp_path / "t.json", options)
    assert table["batches"] == 3
    for name, x in (("up", ALL), ("down", np.maximum(ALL @ A, 0))):
        entry = table["layers"][name]
        assert entry["range"] == pytest.approx(np.percentile(np.abs(x), 99), rel=3e-3)
        assert entry["largest"] == pytest.approx(np.abs(x).max(axis=0), rel=1e-3)
        assert entry["mean"] == pytest.approx(x.mean(axis=0), rel=1e-3, abs=1e-6)
        assert entry["rms"] == pytest.approx(np.sqrt((x * x).mean(axis=0)), rel=1e-3)


SPREAD = [{"x": 300 * SAMPLES[2]["x"]}, SAMPLES[0]]


def error_on_the_small_sample(program):
    x = SAMPLES[0]["x"]
    return checks.relative_error(program(x), np.maximum(x @ A, 0) @ B)


def test_every_sample_is_within_the_tolerance_unless_that_is_waived(tmp_path):
    for index, sample in enumerate(SPREAD):
        np.savez(tmp_path / f"{index}.npz", **sample)
    options = INT8 | {"samples": tmp_path, "cache_dir": tmp_path / "cache"}
    assert error_on_the_small_sample(offramp.compile(MODEL, **options, max_error=0)) > 0.5
    for from_cache in (False, True):
        program = offramp.compile(MODEL, **options)
        assert program.report.to_dict()["from_cache"] == from_cache
        assert error_on_the_small_sample(program) <= 0.1


def test_a_table_carries_the_layers_that_stay_in_floats(tmp_path):
    table = table_of(tmp_path / "t.json", checks.CPU, samples=SPREAD)
    assert set(table["kept_in_float"]) == {"up", "down"}
    program = offramp.compile(MODEL, **INT8, calibration=tmp_path / "t.json")
    assert error_on_the_small_sample(program) <= 0.1


@pytest.mark.parametrize("form", ["table", "cache"])
def test_ranges_that_were_never_checked_must_hold_on_seeded_inputs(form, tmp_path):
    text = layers(up={"range": 4}, down={"range": 3000}).encode()
    (tmp_path / "t").write_bytes(text if form == "table" else tensorrt_cache({"x": 4, "r": 3000}))
    options = INT8 | {"calibration": tmp_path / "t"}
    with pytest.raises(offramp.Error, match=r"was not checked.*\n  hint: give samples too"):
        offramp.compile(MODEL, **options)
    assert error_on_the_small_sample(offramp.compile(MODEL, **options, samples=SAMPLES)) <= 0.1
    assert error_on_the_small_sample(offramp.compile(MODEL, **options, max_error=0)) > 0.5


def test_a_check_does_not_hold_for_other_biases(tmp_path):
    text = TEXT.replace("r = Relu(h)", "g = Add(h, bias)  r = Relu(g)")
    old, new = (models.model(text, a=A, b=B, bias=np.full(16, x, np.float32)) for x in (1, 50))
    table_of(tmp_path / "t.json", checks.CPU, old)
    with pytest.raises(offramp.Error, match="was not checked for this model"):
        offramp.compile(new, **INT8, calibration=tmp_path / "t.json")


def test_only_minmax_follows_an_outlier(tmp_path):
    samples = [*SAMPLES, {"x": np.eye(1, 32, dtype=np.float32) * 40}]
    ranges = {
        method: table_of(
            tmp_path / "t", checks.CPU | {"calibration_method": method}, MODEL, samples
        )
        for method in ("minmax", "percentile", "entropy")
    }
    ranges = {method: table["layers"]["up"]["range"] for method, table in ranges.items()}
    assert ranges["minmax"] == 40
    assert 3.5 < ranges["percentile"] < 4.3
    assert 3 < ranges["entropy"] < 6


def test_a_table_gives_what_its_samples_would(tmp_path):
    given = case(Encoder)
    (tmp_path / "batches").mkdir()
    for index, sample in enumerate(given.samples):
        np.savez(tmp_path / "batches" / f"{index}.npz", **sample)
    flags = ["--samples", tmp_path / "batches", "-o", tmp_path / "t.json", "--backends", "onednn"]
    printed = command.succeeds("calibrate", given.path, *flags, program=command.NATIVE).stdout
    assert printed == "4 layers calibrated by minmax, on 8 batches\n"
    for precision in ("int8", "fp8"):
        results = [
            offramp.compile(given.path, **checks.CPU, precision=precision, **source)(**given.inputs)
            for source in ({"samples": given.samples}, {"calibration": tmp_path / "t.json"})
        ]
        assert np.array_equal(*results)


def test_smoothing_needs_the_channels_and_repays_them(tmp_path):
    given = case(Encoder)
    table = table_of(tmp_path / "whole.json", checks.CPU, given.path, given.samples)
    table["layers"] = {name: {"range": entry["range"]} for name, entry in table["layers"].items()}
    (tmp_path / "bare.json").write_text(json.dumps(table))
    whole, bare = (
        checks.relative_error(
            offramp.compile(given.path, **INT8, calibration=tmp_path / name)(**given.inputs),
            given.expected,
        )
        for name in ("whole.json", "bare.json")
    )
    assert whole < bare / 4


def test_a_table_remembers_what_overflows(tmp_path):
    model = models.model(TEXT, a=A * 1000, b=B / 1000)
    inputs = {"x": SAMPLES[0]["x"] * 20}
    assert table_of(tmp_path / "t.json", checks.CPU, model, [inputs])["overflows"] == ["matmul up"]
    program = offramp.compile(model, **INT8, calibration=tmp_path / "t.json")
    assert checks.relative_error(program(**inputs), checks.onnx_runtime(model, inputs)[0]) < 0.02


def tensorrt_cache(ranges, end="\n"):
    lines = [f"{name}: {struct.pack('>f', value / 127).hex()}" for name, value in ranges.items()]
    return end.join(["TRT-101600-EntropyCalibration2", *lines, ""]).encode()


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["unix", "windows"])
def test_a_cache_of_tensorrt_gives_the_scales(end, tmp_path):
    text = """(float[N,32] "in: 0") => (float[N,32] y) {
        a = MatMul("in: 0", left)  b = MatMul("in: 0", right)  c = Add(a, zeros)  d = Add(b, zeros)
        y = Concat<axis=1>(c, d)
    }"""
    left, right = np.split(np.eye(32, dtype=np.float32), 2, axis=1)
    model = models.model(text, left=left, right=right, zeros=np.full(16, 1e-4, np.float32))
    (tmp_path / "c").write_bytes(tensorrt_cache({"in: 0": 127 / 64, "mask": np.inf, "y": 9}, end))
    y = offramp.compile(model, **INT8, calibration=tmp_path / "c")(ALL[:50])
    codes = np.round(ALL[:50].astype(np.float16).astype(float) * 64).clip(-128, 127)
    np.testing.assert_allclose(y, codes / 64, atol=3e-3)


def test_a_layer_that_the_table_lacks_stays_in_floats(tmp_path, capfd):
    (tmp_path / "c").write_bytes(tensorrt_cache({"x": 4}))
    (kept,) = offramp.explain(MODEL, **INT8, calibration=tmp_path / "c").to_dict()["kept_in_float"]
    assert (kept["name"], kept["reason"]) == (
        "down",
        "the calibration table has no range for its input",
    )
    assert 'has no range for 1 layer, such as "down"' in capfd.readouterr().err


def test_a_table_of_other_weights_is_refused(tmp_path, capfd):
    table_of(tmp_path / "t.json", checks.CPU)
    offramp.explain(MODEL, **INT8, calibration=tmp_path / "t.json")
    assert capfd.readouterr().err == ""
    with pytest.raises(offramp.Error, match="was made with other weights"):
        offramp.explain(models.model(TEXT, a=A * 2, b=B), **INT8, calibration=tmp_path / "t.json")


def layers(**entries):
    return json.dumps({"offramp_calibration": 1, "layers": entries})


def test_an_overflow_that_matches_no_node_gets_a_warning(tmp_path, capfd):
    table = table_of(tmp_path / "t.json", checks.CPU) | {"overflows": ["matmul up", "add gone"]}
    (tmp_path / "t.json").write_text(json.dumps(table))
    offramp.explain(MODEL, **INT8, calibration=tmp_path / "t.json")
    (line,) = capfd.readouterr().err.splitlines()
    assert '"add gone" overflows, but that matches no node' in line


def test_a_range_whose_scale_would_be_infinite_leaves_its_layer_in_floats(tmp_path):
    (tmp_path / "t.json").write_text(layers(up={"range": 1e30}, down={"range": 30}))
    program = offramp.compile(MODEL, **INT8, calibration=tmp_path / "t.json")
    assert checks.relative_error(program(ALL), np.maximum(ALL @ A, 0) @ B) < 0.03


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r't\.json": it is empty'),
        ("<html>", "neither a table of Offramp's nor a cache of TensorRT's"),
        ('{"layers": {}}', "no calibration table"),
        ('{"offramp_calibration": 2}', "it has version 2"),
        (layers(up={"range": 1})[:-3], "it is damaged"),
        (layers(up={"range": -1}), '"up" has a figure that is negative'),
        (layers(up={"range": 1, "largest": [1]}), "differ in length"),
        (
            layers(up={"range": 1, "largest": [1], "mean": [0], "rms": [1]}),
            "1 channels, and here 32",
        ),
        (layers(other={"range": 1}), 'of another model: it has no range for "up"'),
        ("TRT-8601-MinMaxCalibration\nx 3c01", "line 2 has no name and scale"),
        ("TRT-8601-MinMaxCalibration\nx: 0.25", "line 2 has no hexadecimal scale"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(text, message, tmp_path):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(offramp.Error, match=message):
        offramp.compile(MODEL, **INT8, calibration=tmp_path / "t.json")


def test_a_table_of_the_first_version_opens():
    path = __file__.replace("test_calibration.py", "stored/calibration-1.json")
    program = offramp.compile(MODEL, **INT8, calibration=path)
    assert len(program.report.to_dict()["quantized"]) == 2
    assert checks.relative_error(program(ALL), np.maximum(ALL @ A, 0) @ B) < 0.03


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((0, 32), np.float32), 'input "x" is empty'),
        (np.zeros((2, 31), np.float32), r'input "x" has shape \[2, 31\]'),
        (np.full((2, 32), np.nan, np.float32), 'input "x" holds nan'),
        (np.full((2, 32), 3e38, np.float32), 'the input of node "up".* infinite or NaN'),
    ],
)
def test_bad_samples_are_named(x, message, tmp_path):
    np.savez(tmp_path / "bad.npz", x=x)
    with pytest.raises(offramp.Error, match=rf'bad\.npz": .*{message}'):
        offramp.calibrate(MODEL, tmp_path / "t.json", samples=tmp_path, **checks.CPU)
    assert not (tmp_path / "t.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "int8 needs to know how large the activations are"),
        ({"precision": "fp16", "calibration": "t.json"}, "calibration needs the precision int8"),
        ({"precision": "fp16", "float_ops": ["Conv"]}, "float_ops needs a quantized precision"),
        (
            {"precision": "int8", "calibration_method": "entropy"},
            "calibration_method needs samples",
        ),
        (INT8 | {"samples": SAMPLES, "calibration_method": "percentile=0.999"}, "from 50 to 100"),
        ({"precision": "int4", "refittable": True}, "scales depend on the weights"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(offramp.OptionError, match=message):
        offramp.compile(MODEL, **options)


def test_the_command_needs_samples_and_spares_them(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **SAMPLES[0])
    for flags in (
        ["-o", tmp_path / "t"],
        ["--samples", tmp_path / "x.npz", "-o", tmp_path / "x.npz"],
    ):
        assert (
            command.run("calibrate", tmp_path / "m.onnx", *flags, program=command.NATIVE).returncode
            == 2
        )
    assert np.load(tmp_path / "x.npz")["x"].shape == (700, 32)
