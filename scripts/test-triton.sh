#!/usr/bin/env bash
# Serves models with the real Triton Inference Server, on loopback. TRITON_ROOT names the folder
# that holds include/triton/core/tritonbackend.h. The arguments go to pytest.
set -euo pipefail
TRITON_ROOT=$(realpath "${TRITON_ROOT:-/opt/tritonserver}")
export TRITON_ROOT
source "$(dirname "$0")/setup.sh"

pip_install --group test
install_offramp OFFRAMP_TESTS=ON "TRITON_ROOT=$TRITON_ROOT"

if [[ -z ${TRITON_SERVER:-} ]]; then
  # This wheel of NVIDIA's holds server 2.51, which needs none of its dependencies.
  [[ -d build/pytriton ]] || pip_install --no-deps --target build/pytriton nvidia-pytriton==0.7.0
  export TRITON_SERVER=$PWD/build/pytriton/pytriton/tritonserver/bin/tritonserver
fi
pytest --quiet tests/python/test_triton_server.py "$@"
