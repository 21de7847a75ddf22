import collections

import pytest

import offramp
from support import module_verdicts

BATCHES = 2


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_is_right_or_refused(batch, full):
    counts = collections.Counter()
    for seed in range(batch, 2000 if full else 240, BATCHES):
        print("seed", seed)
        try:
            counts.update(module_verdicts.judge(seed))
        except offramp.Error:
            counts["refused"] += 1
    assert counts["passed"] >= 9 * counts["refused"]
    assert counts["calls with a bad index"] > 0
