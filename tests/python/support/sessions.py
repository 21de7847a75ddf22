"""Sessions of the real ONNX Runtime, and what its own profile says of them."""

import ctypes
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import offramp
from support import checks

OURS = offramp.onnxruntime.NAME


def _why_missing():
    try:
        offramp.onnxruntime.library_path()
    except offramp.Error as error:
        return str(error)
    return ""


WHY_MISSING = _why_missing()
needs_provider = pytest.mark.skipif(bool(WHY_MISSING), reason=WHY_MISSING)


def settings(**entries):
    """Options with ONNX Runtime's `ep.` entries, for a session that logs only what is fatal."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    for name, value in entries.items():
        options.add_session_config_entry(f"ep.{name}", str(value))
    return options


def run(session, feed):
    return session.run(None, feed)


def profiled(model, feeds, call=run, **options):
    """The results of each feed, and the nodes that ran: ours as OURS, and others by operator."""
    with tempfile.TemporaryDirectory() as folder:
        given = settings()
        given.enable_profiling, given.profile_file_prefix = True, f"{folder}/profile"
        session = offramp.onnxruntime.session(model, given, **options)
        results = [call(session, feed) for feed in feeds]
        events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {x["name"]: x["args"] for x in events if x["name"].endswith("_kernel_time")}
    return results, [
        OURS if node["provider"] == OURS else node["op_name"]
        for node in nodes.values()
        if not node["op_name"].startswith("Memcpy")
    ]


def check(model, feeds, **options):
    """The results must be those of ONNX Runtime alone. Returns the nodes that ran."""
    results, nodes = profiled(model, feeds, **options)
    for feed, actual in zip(feeds, results, strict=True):
        checks.assert_same(actual, checks.onnx_runtime(model, feed))
    return nodes


def run_any_type(session, feed):
    """As `run`, also for the element types that ONNX Runtime cannot pass through NumPy."""
    values = [*feed.values()]
    declared = [x.type for x in session.get_inputs() + session.get_outputs()]
    if not all(name.startswith("tensor(") and "string" not in name for name in declared):
        return session.run(None, feed)
    given = dict(zip(feed, map(_to_value, values), strict=True))
    return [_to_array(value) for value in session.run_with_ort_values(None, given)]


def _to_value(array):
    proto = onnx.numpy_helper.from_array(np.asarray(array))
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type([*proto.dims], proto.data_type)
    ctypes.memmove(value.data_ptr(), proto.raw_data, len(proto.raw_data))
    return value


def _to_array(value):
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    proto = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return onnx.numpy_helper.to_array(proto)
