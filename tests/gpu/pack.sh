#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

usage() {
  cat <<'TEXT'
usage: tests/gpu/pack.sh [--data DIR] FOLDER

Writes into FOLDER all that a machine with a GPU and no network needs to test lockstep: these
sources as they are now, doctest.h, CLI11, nlohmann/json if it is installed, Fashion-MNIST and
FOLDER/run.sh. FOLDER is new or empty, or was packed before. See docs/real-gpu.md.

  --data DIR  the folder of the four IDX files, which are downloaded if it has none
              (default: Debian's package, else ~/.cache/lockstep/fashion-mnist)
TEXT
}

most_mib=48
sources=(CMakeLists.txt CMakePresets.json README.md bench cmake docs examples include tests)

folder=
data=$(usual_data_folder)
while (($#)); do
  case $1 in
    -h | --help)
      usage
      exit
      ;;
    --data=*) data=${1#*=} ;;
    --data)
      (($# > 1)) || die "--data needs a value; see tests/gpu/pack.sh --help"
      data=$2
      shift
      ;;
    -*) die "unknown option '$1'; see tests/gpu/pack.sh --help" ;;
    *)
      [[ -z $folder ]] || die "'$folder' and '$1' are two folders; name one"
      folder=$1
      ;;
  esac
  shift
done
[[ -n $folder ]] || die "name the folder to write; see tests/gpu/pack.sh --help"

folder=$(realpath -m -- "$folder")
[[ ! -e $folder || -d $folder ]] || die "'$folder' is a file; name a new or an empty folder"
if [[ -d $folder && ! -f $folder/lockstep/COMMIT && -n $(ls -A -- "$folder") ]]; then
  die "'$folder' holds other files; name a new or an empty folder"
fi
for source in "${sources[@]}"; do
  [[ $folder/ != "$root/$source/"* ]] || die "'$folder' is among the sources to pack; name another"
done
[[ $root/ != "$folder/"* ]] || die "'$folder' holds the sources to pack; name another folder"

# Prints the path at which the compiler finds a header.
header_path() {
  echo "#include <$1>" | "${CXX:-c++}" -x c++ -E - | sed -n 's|^# 1 "\(.*/'"$1"'\)" 1.*|\1|p'
}

# Copies the folder that holds a header, unless it is the copy of an earlier packing.
pack_headers() {
  local header copy=$folder/include/${1%/*}
  header=$(header_path "$1")
  [[ -f $header ]] || die "cannot tell where the compiler finds $1"
  if [[ ! $header -ef $folder/include/$1 ]]; then
    rm -rf -- "$copy"
    cp -RL -- "${header%/*}" "$copy"
  fi
}

ensure_packages doctest-dev libcli11-dev -- nlohmann-json3-dev
doctest=${LOCKSTEP_DOCTEST_HEADER:-$(header_path doctest/doctest.h)}
[[ -f $doctest ]] || die "there is no doctest.h at '$doctest'; set LOCKSTEP_DOCTEST_HEADER to that file"
bash "$root/examples/support/fetch_fashion_mnist.sh" "$data"

rm -rf -- "$folder/lockstep"
mkdir -p -- "$folder/lockstep" "$folder/include" "$folder/fashion-mnist"
describe_commit >"$folder/lockstep/COMMIT"
tar -C "$root" --exclude=__pycache__ -c "${sources[@]}" | tar -C "$folder/lockstep" -x
# Copies go through a new file, since a source may be the copy of an earlier packing.
keep() { cat >"$1.new" && mv -- "$1.new" "$1"; }
keep "$folder/doctest.h" <"$doctest"
pack_headers CLI/CLI.hpp
if have_package nlohmann-json3-dev; then pack_headers nlohmann/json.hpp; fi
for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte; do
  if [[ -f $data/$name.gz ]]; then cat <"$data/$name.gz"; else gzip --no-name <"$data/$name"; fi |
    keep "$folder/fashion-mnist/$name.gz"
done

cat >"$folder/run.sh" <<'TEXT'
#!/usr/bin/env bash
# Tests lockstep on this machine's GPUs; see --help, and lockstep/docs/real-gpu.md.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
export LOCKSTEP_DOCTEST_HEADER=$here/doctest.h
export CPLUS_INCLUDE_PATH=$here/include${CPLUS_INCLUDE_PATH:+:$CPLUS_INCLUDE_PATH}
exec bash "$here/lockstep/tests/gpu/run.sh" --data "$here/fashion-mnist" "$@"
TEXT
chmod +x -- "$folder/run.sh"

mib=$(du -s --apparent-size --block-size=1M -- "$folder" | cut -f1)
((mib <= most_mib)) ||
  die "'$folder' holds $mib MiB, more than $most_mib; see with du what does not belong there"
say "Packed commit $(describe_commit), $mib MiB. Copy $folder to the GPU's machine, and start its run.sh."
