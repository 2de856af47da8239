# Sourced by the project's bash scripts: installs missing Debian packages, and builds the CMake
# presets. It never installs a driver or the CUDA toolkit.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
debian_data=/usr/share/datasets/fashion-mnist

say() { printf '%s\n' "$*" >&2; }
die() {
  say "error: $*"
  exit 1
}
have() { command -v "$1" >/dev/null 2>&1; }
have_header() { echo "#include <$1>" | "${CXX:-c++}" -x c++ -E - >/dev/null 2>&1; }
have_toolkit() { have "${CUDACXX:-nvcc}" || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; }
have_gpu() { [[ $(timeout --kill-after=5 60 nvidia-smi -L 2>/dev/null) == *GPU\ 0* ]]; }
require_gpu() {
  have_gpu || die "there is no GPU: nvidia-smi -L lists none. tests/run.sh sim needs no card"
}

# Names the commit of these sources. A folder from tests/gpu/pack.sh has it in a file.
describe_commit() {
  if [[ -f $root/COMMIT ]]; then
    cat "$root/COMMIT"
  elif [[ ! -e $root/.git ]] || ! git -C "$root" describe --always --dirty 2>/dev/null; then
    echo unknown
  fi
}

# Where downloads are kept, for all checkouts.
cache_folder() { echo "${XDG_CACHE_HOME:-$HOME/.cache}/lockstep"; }
usual_data_folder() {
  if [[ -d $debian_data ]]; then echo "$debian_data"; else echo "$(cache_folder)/fashion-mnist"; fi
}

# read_option USAGE COMMAND ARGUMENT...: reads the first option into `name` and `value`, and sets
# `words` to the number of arguments that it took. A name that USAGE does not list is refused here,
# before the wait for the build. The program checks the values.
read_option() {
  local usage=$1 see="see $2 --help"
  shift 2
  name=${1%%=*}
  if [[ $name == -h || $name == --help ]]; then
    printf '%s\n' "$usage"
    exit
  fi
  [[ $name == --* && $usage == *$'\n'"  $name "* ]] || die "unknown option '$1'; $see"
  if [[ $1 == *=* ]]; then
    value=${1#*=} words=1
  elif (($# > 1)) && [[ $2 != --* ]]; then
    value=$2 words=2
  else
    die "$name needs a value; $see"
  fi
}

# Whether what the Debian package provides is here, however it was installed.
have_package() {
  case $1 in
    g++) have "${CXX:-c++}" ;;
    make) have make || have ninja ;;
    ninja-build) have ninja ;;
    ca-certificates) [[ -s /etc/ssl/certs/ca-certificates.crt || -d /etc/pki/tls ]] ;;
    doctest-dev) [[ -n ${LOCKSTEP_DOCTEST_HEADER:-} ]] || have_header doctest/doctest.h ;;
    libopenblas-dev) have_header openblas_config.h || have_header openblas/openblas_config.h ;;
    libdlpack-dev) have_header dlpack/dlpack.h ;;
    libcli11-dev) have_header CLI/CLI.hpp ;;
    nlohmann-json3-dev) have_header nlohmann/json.hpp ;;
    libpcre2-dev) have_header pcre2posix.h ;;  # pcre2.h needs a macro to be set first.
    bible-kjv) have bible ;;
    libjpeg-dev) have_header jconfig.h ;;  # jpeglib.h needs stdio.h to be read first.
    libpng-dev) have_header png.h ;;
    libexif-dev) have_header libexif/exif-data.h ;;
    libopenmpi-dev) have mpicxx ;;
    openmpi-bin) have mpirun ;;
    zlib1g-dev) have_header zlib.h ;;
    dataset-fashion-mnist) [[ -d $debian_data ]] ;;
    lib*-dev) [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]] ;;
    *) have "$1" ;;
  esac
}

missing_packages() {
  local package
  for package; do have_package "$package" || echo "$package"; done
}

# Fails quietly where it has no means or no leave to install.
apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300) answer package
  [[ -z ${LOCKSTEP_NO_INSTALL:-} ]] && have apt-get || return 1
  if ((EUID != 0)); then
    have sudo || return 1
    if [[ -t 0 ]]; then apt=(sudo "${apt[@]}"); else apt=(sudo -n "${apt[@]}"); fi
  fi
  if [[ -t 0 ]]; then
    read -r -p "Install them with apt-get? [Y/n] " answer || return 1
    [[ $answer != [nN]* ]] || return 1
  else
    say "Installing them with apt-get."
  fi
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null && return
  # One package that this distribution lacks should not hold back the others.
  for package; do "${apt[@]}" install -y --no-install-recommends "$package" >/dev/null || true; done
}

# ensure_packages REQUIRED... [-- OPTIONAL...]
ensure_packages() {
  local required=() missing
  while (($#)) && [[ $1 != -- ]]; do
    required+=("$1")
    shift
  done
  shift || true
  mapfile -t missing < <(missing_packages "${required[@]}" "$@")
  ((${#missing[@]})) || return 0
  say "Missing packages: ${missing[*]}"
  apt_install "${missing[@]}" || true

  mapfile -t missing < <(missing_packages "${required[@]}")
  ((${#missing[@]} == 0)) ||
    die "install ${missing[*]} (as Debian names them: sudo apt-get install ${missing[*]}), then run this again"
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} == 0)) ||
    say "Going on without ${missing[*]} (on Debian: sudo apt-get install ${missing[*]})."
}

# Has CMake use ninja and ccache, where they are installed.
choose_build_tools() {
  if have ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  if have ccache; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
    # With these, a checkout in another folder finds the same entries.
    export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
    export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
  fi
}

# configure PRESET [CMAKE_ARGUMENT...], into build/PRESET. The output is shown only if it fails.
configure() {
  local log=$root/build/$1/configure.log
  mkdir -p "$root/build/$1"
  choose_build_tools
  if ! cmake -S "$root" --preset "$@" >"$log" 2>&1; then
    cat "$log" >&2
    die "CMake could not configure build/$1"
  fi
  sed -n 's/^-- lockstep: //p' "$log" >&2
}

# build PRESET [TARGET...]
build() {
  cmake --build "$root/build/$1" --parallel "$jobs" ${2:+--target "${@:2}"} >&2
}
