"""What was measured, and the table that shows it."""

import statistics
from dataclasses import dataclass

from contenders import PEERS

# A result further from fp32 than this is wrong, and its time does not count.
MAX_ERROR = 2e-2

COLUMNS = [
    "Model",
    "Batch",
    "Contender",
    "Parser, ms",
    "Inductor, ms",
    "Offramp, ms",
    "Floor, ms",
    "/ faster peer",
    "Error: eager, parser, Inductor, Offramp",
    "Compile, s: Inductor, Offramp",
    "Host, µs: bare replay, Offramp",
    "Faults",
]
HEADER = f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|"


@dataclass
class Result:
    """One contender on one case."""

    failure: str = ""
    compile_seconds: float | None = None
    error: float | None = None
    milliseconds: float | None = None
    host_microseconds: float | None = None


@dataclass
class Case:
    model: str
    batch: int
    floor: float
    eager_error: float
    results: dict[str, Result]

    def of_peers(self, figure: str) -> list[float]:
        peers = [self.results[name] for name in PEERS if name in self.results]
        return [getattr(peer, figure) for peer in peers if not peer.failure]

    def ratio(self, contender: str) -> float | None:
        """Its time divided by the faster peer's."""
        result, times = self.results[contender], self.of_peers("milliseconds")
        if result.failure or result.milliseconds is None or not times:
            return None
        return result.milliseconds / min(times)

    def faults(self) -> list[str]:
        allowed = 2 * min(self.eager_error, max(self.of_peers("error"), default=MAX_ERROR))
        return [
            f"{name}: {result.failure or 'over twice the error of eager or the worse peer'}"
            for name, result in self.results.items()
            if result.failure or (name not in PEERS and (result.error or 0) > allowed)
        ]

    def rows(self) -> list[str]:
        ours = [name for name in self.results if name not in PEERS]
        return [self._row(name) for name in ours or [""]]

    def _row(self, contender: str) -> str:
        trio = [self.results.get(name, Result()) for name in (*PEERS, contender)]
        replay = min(self.of_peers("host_microseconds"), default=None)
        cells = [
            self.model,
            str(self.batch),
            contender,
            *(_figures(".3f", result.milliseconds) for result in trio),
            _figures(".3f", self.floor),
            _figures(".3f", self.ratio(contender) if contender else None),
            _figures(".1e", self.eager_error, *(result.error for result in trio)),
            _figures(".1f", *(result.compile_seconds for result in trio[1:])),
            _figures(".1f", replay, trio[-1].host_microseconds),
            "; ".join(self.faults()),
        ]
        return f"| {' | '.join(cells)} |"


def speedup(cases: list[Case], contender: str) -> tuple[float, int] | None:
    """The geometric mean of the faster peer's time over its own, and how many cases have both."""
    ratios = [ratio for case in cases if (ratio := case.ratio(contender))]
    return (1 / statistics.geometric_mean(ratios), len(ratios)) if ratios else None


def _figures(style: str, *values: float | None) -> str:
    return ", ".join("-" if value is None else format(value, style) for value in values)
