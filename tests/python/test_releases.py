"""What was written against a release, or stored by one, still works. See release.py."""

import json
import zipfile

import numpy as np
import pytest

import offramp
import release
from support import checks, models

ARCHIVES = sorted(release.STORED.glob("programs-*.zip"))
PROGRAMS = [
    pytest.param(archive, name[:-4], id=f"{archive.stem}-{name[:-4]}")
    for archive in ARCHIVES
    for name in zipfile.ZipFile(archive).namelist()
    if name.endswith(".ofr")
]


# CHANGELOG.md has the upgrade step for each.
CHANGED_DEFAULTS = {"option max_error 0.0"}


def load(archive, name, folder):
    with zipfile.ZipFile(archive) as opened:
        return offramp.load(opened.extract(f"{name}.ofr", folder))


def test_nothing_has_left_the_interface():
    pytest.importorskip("ray")
    records = sorted(release.STORED.glob("interface-*.txt"))
    promised = {line for record in records for line in record.read_text().splitlines()}
    assert promised
    assert sorted(promised - CHANGED_DEFAULTS - set(release.interface())) == []


@pytest.mark.parametrize(("archive", "name"), PROGRAMS)
def test_a_stored_program_gives_the_right_results(archive, name, tmp_path):
    program = load(archive, name, tmp_path)
    record = json.loads(zipfile.Path(archive, f"{name}.json").read_text())
    for inputs, outputs in record["calls"]:
        actual = program.run({key: release.decode(x) for key, x in inputs.items()})
        checks.assert_same(actual, [release.decode(y) for y in outputs], atol=record["atol"])


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_stored_program_keeps_all_else_that_it_could_do(archive, tmp_path):
    x = models.floats(3, 32)
    refittable = load(archive, "refittable", tmp_path)
    refittable.refit({"w": -release.W})
    checks.assert_same([refittable(x)], [np.maximum(x @ -release.W, 0)])
    assert load(archive, "state", tmp_path)(x=x)["total"].tolist() == x.tolist()
    assert load(archive, "fp16", tmp_path).report.to_dict()["kept_in_fp32"]
    assert load(archive, "int8", tmp_path).report.to_dict()["quantized"]
    with pytest.raises(offramp.Error, match="compiled for"):
        load(archive, "profiles", tmp_path)(models.floats(9, 32))
