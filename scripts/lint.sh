#!/usr/bin/env bash
# Checks formatting, lints and types. clang-tidy reads the build that scripts/test.sh leaves.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

if [[ ! -f build/cmake/compile_commands.json ]]; then
  echo "error: there is no build to check. Run scripts/test.sh first." >&2
  exit 1
fi
pip_install --group lint

ruff format --check --quiet
ruff check --quiet
mypy
git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror

# clang-tidy comes without omp.h. GCC's will do, less an attribute that only GCC knows.
openmp=("--extra-arg=-idirafter$(g++ -print-file-name=include)" '--extra-arg=-D__malloc__(x)=')

# Only what was built can be analysed, which leaves out the C++ driver where there is no SDK.
git ls-files '*.cpp' | grep -F -f <(grep -o '"file": ".*"' build/cmake/compile_commands.json |
  cut -d '"' -f 4 | xargs -d '\n' realpath --relative-to .) |
  xargs -n 1 -P "$(nproc)" clang-tidy -p build/cmake --quiet "${openmp[@]}"
echo "All lint checks passed."
