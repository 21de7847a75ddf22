"""Seeded mutations, through the entry points that libFuzzer uses."""

import importlib.util
import re
from pathlib import Path

import pytest

from support import command

REPLAY = command.NATIVE[0].with_name("offramp_fuzz_replay")

_spec = importlib.util.spec_from_file_location("seeds", Path(__file__).parents[1] / "fuzz/seeds.py")
_spec.loader.exec_module(seeds := importlib.util.module_from_spec(_spec))


@pytest.mark.skipif(not REPLAY.exists(), reason="it is built only with OFFRAMP_TESTS=ON")
@pytest.mark.parametrize("target", seeds.SEEDS)
def test_a_parser_accepts_or_refuses_each_mutation(target, tmp_path, full):
    seeds.write(target, tmp_path, full)
    count = 30_000 if full else 1000
    result = command.run(target, tmp_path, str(count), program=[REPLAY])
    assert result.returncode == 0, result.stderr[result.stderr.rfind("mutation ") :]
    good_seeds, all_seeds, accepted, _ = map(int, re.findall(r"\d+", result.stdout))
    assert good_seeds == all_seeds
    # So mutations do get past the checksums.
    assert count / 20 < accepted < count
