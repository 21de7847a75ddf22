#!/usr/bin/env bash
# Fuzzes one parser: run.sh onnx|pt2|numpy|safetensors|calibration|ofr [SECONDS] [libFuzzer's flags]
# It needs Clang 16 or later, with its runtime libraries, and what scripts/test.sh installed.
set -euo pipefail
cd "$(dirname "$0")/../.."
source .venv/bin/activate

target=$1
folder=build/fuzz
CXX=${CXX:-clang++} cmake -S tests/fuzz -B $folder -G Ninja
cmake --build $folder
PYTHONPATH=tests/python:bench python tests/fuzz/seeds.py "$target" "$folder/corpus/$target"
$folder/offramp_fuzz --target="$target" "$folder/corpus/$target" -artifact_prefix=$folder/ \
  -max_total_time="${2:-600}" -timeout=25 -rss_limit_mb=4096 "${@:3}"
