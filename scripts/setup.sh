# Sourced by the other scripts. It installs missing system packages, and everything else in .venv.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

install_system_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu: install what scripts/debian-packages.txt lists yourself." >&2
    return
  fi
  apt_install $(grep '^[a-z]' scripts/debian-packages.txt)
}

apt_install() {
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

enter_environment() {
  if [[ ! -x .venv/bin/pip ]]; then
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
      echo "error: Offramp needs Python 3.11 or later. Set PYTHON to the path of one." >&2
      exit 1
    }
    "${PYTHON:-python3}" -m venv .venv
  fi
  source .venv/bin/activate
  pip_install 'pip>=25.1'
}

pip_install() {
  python -m pip install --quiet --no-compile --disable-pip-version-check "$@"
}

# For the execution provider. Its makers publish the headers in no wheel.
find_onnxruntime_headers() {
  [[ -z ${ONNXRUNTIME_ROOT:-} ]] || return 0
  export ONNXRUNTIME_ROOT=$PWD/.venv/onnxruntime
  [[ -d $ONNXRUNTIME_ROOT/include ]] ||
    micromamba create --quiet --yes --no-deps --prefix "$ONNXRUNTIME_ROOT" --channel conda-forge \
      'onnxruntime-cpp=1.24.*=*cpu' ||
    echo "The ONNX Runtime provider is left out: micromamba did not get its headers." >&2
}

# Builds in build/cmake, so that a second run compiles only what changed. Takes CMake definitions.
install_offramp() {
  local requirements
  mapfile -t requirements < <(python -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))
print(*project["build-system"]["requires"], sep="\n")
for wheel in project["project"]["optional-dependencies"]["tensorrt-rtx"]:
    print(wheel + "; platform_machine == \"x86_64\"")')
  pip_install --group build "${requirements[@]}"
  echo "Building Offramp. The first time, this takes some minutes." >&2
  mkdir -p build
  CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)} \
    python -m pip install --verbose --no-compile --no-build-isolation -Cbuild-dir=build/cmake \
    "${@/#/-Ccmake.define.}" . >build/install.log 2>&1 || {
    tail -n 60 build/install.log >&2
    echo "error: the build failed. build/install.log has all of its output." >&2
    exit 1
  }
  grep -o 'Offramp: .*' build/install.log >&2
}

install_system_packages
enter_environment
