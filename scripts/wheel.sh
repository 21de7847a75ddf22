#!/usr/bin/env bash
# Writes a wheel to dist/ that needs no system package but the C and C++ runtimes. Given a wheel
# that pip has built, it repairs that one and builds none.
set -euo pipefail
plain=${1:+$(realpath "$1")}
source "$(dirname "$0")/setup.sh"

pip_install --group wheel
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [[ -z $plain ]]; then
  find_onnxruntime_headers
  echo "Building Offramp. This takes some minutes." >&2
  python -m pip wheel --quiet --no-deps --wheel-dir "$scratch/plain" .
  plain=$(echo "$scratch"/plain/*.whl)
fi

# oneDNN comes in a wheel of its own. auditwheel would rename OpenMP, and oneDNN and PyTorch would
# then each have other threads than we do, so it is added below under its own name.
auditwheel repair --exclude libdnnl.so.3 --exclude libgomp.so.1 --wheel-dir "$scratch/repaired" \
  "$plain"
wheel unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl
root=$(echo "$scratch"/unpacked/*)
cp --dereference "$(g++ -print-file-name=libgomp.so.1)" "$root/offramp/"

# auditwheel drops the search paths that lead out of the wheel, or to nothing that it bundled.
patchelf --set-rpath '$ORIGIN:$ORIGIN/../offramp.libs' "$root/offramp/libofframp.so"
onednn=$root/offramp/libofframp_onednn.so
[[ ! -f $onednn ]] ||
  patchelf --set-rpath '$ORIGIN:$ORIGIN/../offramp.libs:$ORIGIN/../../..' "$onednn"
# ONNX Runtime may load this one before anything else of ours.
provider=$root/offramp/libofframp_onnxruntime.so
[[ ! -f $provider ]] || patchelf --set-rpath '$ORIGIN:$ORIGIN/../offramp.libs' "$provider"

mkdir -p dist
wheel pack --dest-dir dist "$root"
