#!/usr/bin/env bash
# Runs the CPU's threaded tests under ThreadSanitizer, with nothing suppressed.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

pip_install --group test
cmake -B build/thread -G Ninja -DCMAKE_BUILD_TYPE=None -DOFFRAMP_TESTS=ON -DOFFRAMP_SANITIZE=thread \
  -DPython_EXECUTABLE="$(command -v python)"
cmake --build build/thread --target offramp_thread_tests
TSAN_OPTIONS=halt_on_error=1 build/thread/offramp/offramp_thread_tests
