#!/usr/bin/env bash
# Installs what is missing for the named parts, and says what it installs.
#   build   compiler, libraries, NVRTC      test    test libraries and .venv
#   lint    clang-format and clang-tidy     models  .venv-models, with PyTorch
#   bundle  tools for the GPU bundle        remote  .venv-servers: servers and linters
#   wheel   .venv-wheel, with auditwheel
set -euo pipefail
cd "$(dirname "$0")/.."

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || { echo "setup: no sudo here; as root, run: $*" >&2; exit 1; }
    sudo "$@"
  fi
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "setup: not a Debian or Ubuntu machine; make sure that it has the equivalents of: $*" >&2
    return
  fi
  local missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "setup: installing system packages: ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# unpack_packages FOLDER PACKAGE...: unpacks without installing, because installing a server also starts it.
unpack_packages() {
  local folder=$1
  shift
  echo "$*" | cmp -s - "$folder/installed.txt" && return
  if ! command -v apt-get >/dev/null; then
    echo "setup: not a Debian or Ubuntu machine; make sure that PATH has: $*" >&2
    return
  fi
  echo "setup: unpacking into $folder: $*"
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && { apt-get download -qq "$@" || { as_root apt-get update -qq && apt-get download -qq "$@"; }; })
  for package in "$folder"/*.deb; do dpkg -x "$package" "$folder" && rm "$package"; done
  echo "$*" >"$folder/installed.txt"
}

# make_conda_environment FOLDER PACKAGE...
make_conda_environment() {
  local folder=$1 conda
  shift
  echo "$*" | cmp -s - "$folder/installed.txt" && return
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "setup: no micromamba, mamba or conda here; install one, or make sure that PATH has: $*" >&2
    return
  fi
  echo "setup: installing from conda-forge into $folder: $*"
  rm -rf "$folder"
  "$conda" create --yes --quiet --prefix "$PWD/$folder" --override-channels --channel conda-forge "$@"
  echo "$*" >"$folder/installed.txt"
}

# make_venv FOLDER FILE...: installs the first requirements file; the others are those it includes.
make_venv() {
  local folder=$1
  shift
  cat "$@" | cmp -s - "$folder/installed.txt" && return
  install_packages python3 python3-venv
  echo "setup: installing into $folder: $(cat "$@" | grep -v '^[#-]' | xargs)"
  python3 -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1"
  cat "$@" >"$folder/installed.txt"
}

install_nvrtc() {
  local toolkit=${CUDA_HOME:-/usr/local/cuda}
  [[ -e $toolkit/include/nvrtc.h && -e $toolkit/include/cuda.h ]] || make_venv .venv-cuda requirements/cuda.txt
}

for part in "$@"; do
  case $part in
    build)
      install_packages g++ cmake ninja-build ccache protobuf-compiler libprotobuf-dev libonnx-dev librocksdb-dev \
        libssl-dev libxxhash-dev libfmt-dev libcli11-dev nlohmann-json3-dev libcurl4-openssl-dev libpugixml-dev \
        libmicrohttpd-dev libdlpack-dev
      install_nvrtc
      ;;
    test)
      install_packages libgtest-dev libgmock-dev openssl python3-dev pkg-config chromium graphviz fish zsh \
        openmpi-bin libopenmpi-dev
      make_venv .venv requirements/test.txt
      ;;
    remote)
      install_packages binutils curl openssl libcrypt1 libpcre2-8-0 wrk
      unpack_packages .venv-servers/debian docker-registry nginx
      make_conda_environment .venv-servers/conda seaweedfs=4.18 actionlint=1.7.12
      make_venv .venv-servers/python requirements/remote.txt
      ;;
    wheel)
      install_packages python3-dev git
      make_venv .venv-wheel requirements/wheel.txt
      ;;
    bundle) install_packages binutils patchelf git ;;
    lint) install_packages clang-format-19 clang-tidy-22 git ;;
    models) make_venv .venv-models requirements/models.txt requirements/test.txt ;;
    *) echo "setup: unknown part '$part'; the parts are build, test, lint, models, remote, wheel and bundle" >&2; exit 2 ;;
  esac
done
