"""Runs an ONNX model in ONNX Runtime with and without Offramp, and compares the results.

python examples/onnxruntime_provider.py model.onnx
"""

import sys

import numpy as np
import onnxruntime

import offramp

path = sys.argv[1]
plain = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
session = offramp.onnxruntime.session(path)  # This is the one line that differs.
print("providers:", *session.get_providers())

# The model must take float32. Each open axis gets the extent 2.
random = np.random.default_rng(0)
feed = {
    x.name: random.standard_normal([n if isinstance(n, int) else 2 for n in x.shape], np.float32)
    for x in session.get_inputs()
}
pairs = zip(session.run(None, feed), plain.run(None, feed), strict=True)
print("largest difference:", max(np.abs(ours - theirs).max() for ours, theirs in pairs))
