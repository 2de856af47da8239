#!/usr/bin/env bash
# usage: fetch_fashion_mnist.sh DIR
#
# Downloads and unpacks those of Fashion-MNIST's four files that DIR lacks. FASHION_MNIST_URL names
# a mirror to use in place of the publisher.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/setup.sh"

url=${FASHION_MNIST_URL:-https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion}
folder=${1:?usage: fetch_fashion_mnist.sh DIR}
[[ ! -e $folder || -d $folder ]] || die "'$folder' is a file; name the folder that holds the data set"

download() {
  if have curl; then
    curl --fail --silent --show-error --location --connect-timeout 20 --speed-limit 1000 \
      --speed-time 30 "$1"
  else
    wget --no-verbose --timeout=30 --tries=1 --output-document=- "$1"
  fi
}

# fetch NAME SHA256. The sum is of the unpacked file, since mirrors compress it differently.
fetch() {
  [[ ! -e $folder/$1 && ! -e $folder/$1.gz ]] || return 0
  if have wget; then ensure_packages -- ca-certificates; else ensure_packages curl -- ca-certificates; fi
  mkdir -p -- "$folder"
  partial=$folder/.$1.$$
  trap 'rm -f -- "$partial" "$partial.gz"' EXIT
  say "Downloading $url/$1.gz into $folder"
  download "$url/$1.gz" >"$partial.gz" ||
    die "could not download $url/$1.gz; put it into $folder yourself, or install dataset-fashion-mnist"
  gzip --decompress <"$partial.gz" >"$partial" 2>/dev/null ||
    die "$url/$1.gz is not a whole gzip file; try again, or set FASHION_MNIST_URL to a mirror"
  [[ $(sha256sum <"$partial") == "$2 "* ]] ||
    die "$url/$1.gz has the wrong checksum; try again, or set FASHION_MNIST_URL to a mirror"
  mv -- "$partial" "$folder/$1"
  rm -- "$partial.gz"
}

fetch train-images-idx3-ubyte c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
fetch train-labels-idx1-ubyte bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
fetch t10k-images-idx3-ubyte 5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
fetch t10k-labels-idx1-ubyte 0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34
