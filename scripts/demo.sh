#!/usr/bin/env bash
# Installs Offramp in .venv, and searches some sentences with a pretrained model.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_offramp
pip_install --group example
python examples/semantic_search.py "$@"
