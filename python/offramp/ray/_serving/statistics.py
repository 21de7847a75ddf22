"""What the server has done, for Triton's statistics extension and for Prometheus."""

import bisect
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from offramp.ray._batching import Call
from offramp.ray._serving.exchange import CLIENT_LEFT
from offramp.ray._serving.protocol import MODEL_VERSION

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PHASES = ("compute_input", "compute_infer", "compute_output")
_MOST_BATCH_SIZES = 1024
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
# Triton's names for why a request failed. All else is OTHER.
_REASONS = {503: "REJECTED", CLIENT_LEFT: "CANCELED", 500: "BACKEND", 410: "BACKEND"}
_GAUGES = {
    "waiting": ("nv_inference_pending_request_count", "Requests that wait for their turn"),
    "held": ("offramp_held_requests", "Requests that have a place in the queue"),
    "replicas": ("offramp_replicas", "Replicas that answer"),
    "sequences": ("offramp_open_sequences", "Sequences that are open"),
    "running": ("offramp_running_requests", "Requests in the generators' batches"),
    "cache_tokens": ("offramp_cache_tokens", "Tokens that the generators' caches can hold now"),
    "used_tokens": ("offramp_cache_used_tokens", "Tokens of those that running requests hold"),
}


@dataclass
class _Duration:
    count: int = 0
    ns: int = 0

    def add(self, ns: int) -> None:
        self.count += 1
        self.ns += ns


class Statistics:
    """They are kept by the gateway, so they cover all replicas and outlive each."""

    def __init__(self, name: str) -> None:
        self.generated_tokens = 0
        self._name = name
        self._last_inference = self._rows = self._calls = 0
        kinds = "success", "fail", "queue", *_PHASES, "cache_hit", "cache_miss"
        self._durations = {kind: _Duration() for kind in kinds}
        self._batches: dict[int, dict[str, _Duration]] = defaultdict(
            lambda: {phase: _Duration() for phase in _PHASES}
        )
        self._failures = Counter(dict.fromkeys([*_REASONS.values(), "OTHER"], 0))
        self._histogram = [0] * (len(_BUCKETS) + 1)

    def count_call(self, call: Call) -> None:
        self._calls += 1
        self._rows += call.rows
        if call.rows in self._batches or len(self._batches) < _MOST_BATCH_SIZES:
            _add_phases(self._batches[call.rows], call)

    def count_answer(self, call: Call, ns: int) -> None:
        """Of the `ns` that a request waited for its answer, all but its call count as queueing."""
        _add_phases(self._durations, call)
        self._durations["queue"].add(max(0, ns - call.input_ns - call.infer_ns - call.output_ns))

    def count_request(self, status: int, ns: int) -> None:
        self._last_inference = time.time_ns() // 10**6
        self._durations["success" if status == 200 else "fail"].add(ns)
        if status == 200:
            self._histogram[bisect.bisect_left(_BUCKETS, ns / 1e9)] += 1
        else:
            self._failures[_REASONS.get(status, "OTHER")] += 1

    def for_triton(self) -> dict[str, Any]:
        def plain(durations: Mapping[str, _Duration]) -> dict[str, Any]:
            return {name: asdict(duration) for name, duration in durations.items()}

        model = {
            "name": self._name,
            "version": MODEL_VERSION,
            "last_inference": self._last_inference,
            "inference_count": self._rows,
            "execution_count": self._calls,
            "inference_stats": plain(self._durations),
            "response_stats": {},
            "batch_stats": [{"batch_size": n} | plain(x) for n, x in sorted(self._batches.items())],
            "memory_usage": [],
        }
        return {"model_stats": [model]}

    def for_prometheus(self, gauges: Mapping[str, int]) -> str:
        """Under Triton's names where it has them, so that its dashboards work."""
        # A model's name has no character that a label would have to escape.
        labels = f'model="{self._name}",version="{MODEL_VERSION}"'
        lines = []
        for name, kind, meaning, samples in self._families(gauges):
            lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
            lines += [
                f"{name}{suffix}{{{labels}{more}}} {value}" for suffix, more, value in samples
            ]
        return "\n".join([*lines, ""])

    def _families(
        self, gauges: Mapping[str, int]
    ) -> Iterator[tuple[str, str, str, list[tuple[str, str, float]]]]:
        """Each with its samples: a suffix of the name, further labels, and the value."""
        success = self._durations["success"]
        counters = {
            "nv_inference_request_success": ("Requests that were answered", success.count),
            "nv_inference_count": ("Rows that were computed", self._rows),
            "nv_inference_exec_count": ("Calls of the program", self._calls),
            "nv_inference_request_duration_us": ("Time of answered requests", success.ns // 1000),
            "offramp_generated_tokens_total": ("Tokens that were made", self.generated_tokens),
        }
        for phase in "queue", *_PHASES:
            total = self._durations[phase].ns // 1000
            counters[f"nv_inference_{phase}_duration_us"] = f"Time of requests in {phase}", total
        for name, (meaning, value) in counters.items():
            yield name, "counter", meaning, [("", "", value)]
        yield (
            "nv_inference_request_failure",
            "counter",
            "Requests that failed",
            [("", f',reason="{reason}"', count) for reason, count in self._failures.items()],
        )
        buckets = zip([*_BUCKETS, "+Inf"], itertools.accumulate(self._histogram), strict=True)
        yield (
            "offramp_request_seconds",
            "histogram",
            "Latency of answered requests",
            [
                *(("_bucket", f',le="{bound}"', count) for bound, count in buckets),
                ("_sum", "", success.ns / 1e9),
                ("_count", "", success.count),
            ],
        )
        for key, (name, meaning) in _GAUGES.items():
            if key in gauges:
                yield name, "gauge", meaning, [("", "", gauges[key])]


def _add_phases(durations: Mapping[str, _Duration], call: Call) -> None:
    for phase, ns in zip(_PHASES, (call.input_ns, call.infer_ns, call.output_ns), strict=True):
        durations[phase].add(ns)
