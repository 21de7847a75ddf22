#!/usr/bin/env bash
# Cross-compiles for 64-bit Arm in build/aarch64, and runs the C++ tests under QEMU. It needs Debian,
# whose mirrors have the packages of every architecture. The arguments go to ctest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

# Some tests start their own program again, which the kernel must then hand to QEMU.
apt_install g++-aarch64-linux-gnu qemu-user qemu-user-binfmt
pip_install --group build onnx

# Arm's libraries are unpacked in a folder of their own, so the system's packages stay as they are.
build=$PWD/build/aarch64
if [[ ! -d $build/root ]]; then
  mkdir -p "$build"/apt/{lists,archives}/partial
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o "Dir::State=$build/apt" -o Dir::State::status=/dev/null -o "Dir::Cache=$build/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends libc6-dev libgomp1 \
    $(grep -E '^(lib|nlohmann)' scripts/debian-packages.txt)
  for package in "$build"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$build/apt/root"; done
  mv "$build/apt/root" "$build/root"
fi

cmake -B "$build" -G Ninja --toolchain cmake/aarch64.cmake -DCMAKE_SYSROOT="$build/root" \
  -DCMAKE_BUILD_TYPE=None -DOFFRAMP_TESTS=ON -DOFFRAMP_WERROR=ON \
  -DPython_EXECUTABLE="$(command -v python)"
cmake --build "$build"
export QEMU_LD_PREFIX=$build/root
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --progress "$@"
