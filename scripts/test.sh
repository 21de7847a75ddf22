#!/usr/bin/env bash
# Installs Offramp in .venv, and tests it. The arguments go to pytest: --full runs the long suites
# whole, where the default is a seeded slice of each.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

# First, since the build takes NVIDIA's headers from these wheels where there is no toolkit.
pip_install --group test
install_offramp OFFRAMP_TESTS=ON
ctest --test-dir build/cmake --parallel "$(nproc)" --output-on-failure --progress
pytest --numprocesses "$(nproc)" --dist worksteal --quiet "$@"
