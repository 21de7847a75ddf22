#!/usr/bin/env bash
# Installs Offramp in .venv, and tests it. The arguments go to pytest: --full runs the long suites
# whole, where the default is a seeded slice of each.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

# For an example of the manual's.
command -v curl >/dev/null || apt_install curl

# For the report's page. Ubuntu has Chromium only as a snap, so there those tests are skipped.
if grep -qsx ID=debian /etc/os-release; then apt_install chromium fonts-dejavu-core; fi

# First, so that the build takes NVIDIA's headers from the wheels that PyTorch pins.
pip_install --group test
find_onnxruntime_headers
install_offramp OFFRAMP_TESTS=ON
ctest --test-dir build/cmake --parallel "$(nproc)" --output-on-failure --progress
pytest --numprocesses "$(nproc)" --dist worksteal --quiet "$@"
