"""The `offramp` command, which is the native one with the Python driver at hand."""

import os
import signal
import sys

from offramp import _core


def main() -> int:
    # Python's handler would wait for the whole job to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1:2] == ["torchtrtc"]:
        from offramp import _torchtrtc

        return _torchtrtc.main(sys.argv[2:])
    if sys.argv[1:2] == ["serve"]:
        from offramp import _serve

        return _serve.main(sys.argv[2:])
    return _core.main([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
