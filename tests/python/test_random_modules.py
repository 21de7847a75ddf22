import collections

import offramp
from support import module_verdicts


def test_each_is_right_or_refused(full):
    counts = collections.Counter()
    for seed in range(2000 if full else 300):
        print("seed", seed)
        try:
            counts.update(module_verdicts.judge(seed))
        except offramp.Error:
            counts["refused"] += 1
    assert counts["passed"] >= 9 * counts["refused"]
    assert counts["calls with a bad index"] > 0
