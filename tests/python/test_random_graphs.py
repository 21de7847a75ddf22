import collections

import pytest

from support import checks, verdicts

BATCHES = 4


@pytest.mark.parametrize("batch", range(BATCHES))
def test_on_the_cpu(batch, full):
    for seed in range(batch, 1000 if full else 200, BATCHES):
        print("seed", seed)
        verdicts.random_graph(seed)


@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("batch", range(BATCHES))
def test_on_tensorrt(batch, driver, full):
    counts = collections.Counter()
    for seed in range(batch, 1000 if full else 60, BATCHES):
        print("seed", seed)
        counts.update(verdicts.random_graph(seed, driver))
    assert counts["nodes on tensorrt"] >= 4 * counts["nodes on reference"]


@pytest.mark.parametrize("batch", range(BATCHES))
def test_on_cuda(batch, full):
    for seed in range(batch, 400 if full else BATCHES, BATCHES):
        print("seed", seed)
        assert verdicts.random_graph_on_cuda(seed)["failed builds"] == 0
