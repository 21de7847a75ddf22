"""ONNX Runtime passes ONNX's node cases with the provider as well as without it."""

import collections
import random

import numpy as np
import onnxruntime
import pytest

from support import checks, node_cases, sessions

pytestmark = sessions.needs_provider
BATCHES = 4


def assert_passes(case, outputs):
    for actual, expected in zip(outputs, case.outputs, strict=True):
        if expected is None:
            assert actual is None
        elif isinstance(expected, list):
            checks.assert_same(actual, expected, **case.tolerances)
        else:
            checks.assert_same([np.asarray(actual)], [expected], **case.tolerances)


def passes_alone(case):
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), sessions.settings())
        assert_passes(case, sessions.run_any_type(session, case.feed()))
    except Exception:
        return False
    return True


@pytest.mark.parametrize("batch", range(BATCHES))
def test_what_passes_without_it_passes_with_it(batch, full):
    names = sorted(node_cases.all_cases())
    if not full:
        names = [*random.Random(0).sample(names, 300), "castlike_INT2_to_FLOAT"]
    cases = filter(passes_alone, (node_cases.all_cases()[name] for name in names[batch::BATCHES]))
    failures, shares = {}, collections.Counter()
    for case in cases:
        try:
            (outputs,), nodes = sessions.profiled(
                case.model.SerializeToString(), [case.feed()], sessions.run_any_type, **checks.CPU
            )
            assert_passes(case, outputs)
        except Exception as error:
            failures[case.name] = error
        else:
            shares["ours" if set(nodes) <= {sessions.OURS} else "shared"] += 1
    print(dict(shares), *failures)
    assert failures == {}
    assert shares["ours"] >= 0.88 * shares.total() > 0
