"""`offramp serve`. It lives in Python, as Ray does."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import offramp
from offramp._serve import environment, flags, processes


def main(arguments: Sequence[str]) -> int:
    try:
        _run(flags.parse(arguments))
    except offramp.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, offramp.OptionError) else 1
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
    return 0


def _run(given: flags.Given) -> None:
    processes.stop_on_signals()
    environment.configure_ray()
    try:
        from offramp._serve import server
    except ModuleNotFoundError as error:
        raise offramp.Error(
            f"the server needs Ray Serve, but {error.name} is missing\n"
            "  hint: pip install 'offramp[ray]'"
        ) from None

    with (
        tempfile.TemporaryDirectory(prefix="offramp-") as for_model,
        # Ray keeps sockets there, whose paths must be short.
        tempfile.TemporaryDirectory(prefix="offramp-", dir="/tmp") as for_ray,
        processes.none_left_behind(),
    ):
        server.run(given, Path(for_model), Path(for_ray))
