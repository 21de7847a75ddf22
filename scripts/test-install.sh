#!/usr/bin/env bash
# Builds the latest commit as `pip install git+file://` does, and makes the self-contained wheel of
# that. Each is then installed in a new environment, and run from an empty folder.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
find_onnxruntime_headers
python -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "git+file://$PWD@$(git rev-parse HEAD)"
plain=$(echo "$scratch"/*.whl)
scripts/wheel.sh "$plain"
repaired=$(ls -t "$PWD"/dist/*.whl | head -n 1)

check() {
  local wheel=$1 place=$scratch/$2
  python -m venv "$place/environment"
  python -m pip --python "$place/environment" install --quiet --no-compile "$wheel[tensorrt-rtx]" \
    onnx onnxruntime
  mkdir "$place/empty"
  env --ignore-environment --chdir "$place/empty" HOME="$place" PATH="$place/environment/bin" \
    ORT_DISABLE_TELEMETRY=1 python "$PWD/tests/install/check.py" "${@:3}"
  python -m pip --python "$place/environment" install --quiet --no-compile "$wheel[torch]"
  env --ignore-environment --chdir "$place/empty" HOME="$place" PATH="$place/environment/bin" \
    python "$PWD/tests/install/check_optimize.py"
}
provider=()
[[ ! -d $ONNXRUNTIME_ROOT/include ]] || provider=(--provider)
check "$plain" source "${provider[@]}"
check "$repaired" wheel --self-contained "${provider[@]}"
echo "Both installs work."
