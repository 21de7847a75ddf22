"""Input sizes that must be equal share their symbols."""

import pytest

import offramp
from offramp import _core
from support import checks, models


def test_an_input_size_that_is_a_sum_of_others_is_replaced_by_it():
    model = models.model(
        """(float[M] past, float[T] x, float[W] mask) => (y) {
            all = Concat<axis=0>(past, x)
            y = Mul(all, mask)
        }"""
    )
    assert 'input "mask" : float32[M + T]' in _core.optimized_text(model.SerializeToString(), "{}")
    feeds = [models.seeded_inputs(model, M=3, T=2, W=5)]
    program = checks.check_on_tensorrt(model, feeds, [checks.onnx_runtime(model, feeds[0])])
    with pytest.raises(offramp.Error, match="mask"):
        program.run(models.seeded_inputs(model, M=3, T=2, W=6))
