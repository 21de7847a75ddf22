"""Checks of the arguments that the entry points share."""

from offramp._core import OptionError


def expect_positive(**values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int) or value < 1:
            raise OptionError(f"{name} is {value!r}, but must be a whole number of at least 1")


def expect_verdict(independent_rows: object) -> None:
    if not isinstance(independent_rows, bool | None):
        raise OptionError(f"independent_rows is {independent_rows!r}, but must be True or False")


def worker_range(workers: int | tuple[int, int], least: int) -> tuple[int, int]:
    match (workers, workers) if isinstance(workers, int) else workers:
        case (int(fewest), int(most)) if least <= fewest <= most and most > 0:
            return fewest, most
    raise OptionError(f"workers is {workers!r}, but must be a count or a range such as (1, 4)")
