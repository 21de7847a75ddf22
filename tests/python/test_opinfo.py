"""PyTorch's own OpInfo samples. `survey.py --opinfo` runs them all, and lists the refusals."""

import collections
import zlib

import offramp
from support import opinfo, opinfo_verdicts

SAMPLES = 6
SLICES = 28


def test_most_entries_pass_and_none_is_wrong(full):
    slices = 1 if full else SLICES
    # By a hash of the name, so that the entries of a newer PyTorch leave the slice as it is.
    names = [name for name in opinfo.entries() if zlib.crc32(name.encode()) % slices == 0]
    counts = collections.Counter()
    for name in names:
        print("entry", name)
        try:
            counts += opinfo_verdicts.entry(name, "python", SAMPLES)
        except (offramp.Error, opinfo.NotExportedError) as error:
            print(error)
    assert counts["passed"] >= 0.8 * len(names)
    assert counts["on TensorRT"] >= 0.5 * len(names)
