#!/usr/bin/env bash
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../cmake/setup.sh"

usage_generate() {
  cat <<'TEXT'
usage: examples/gpt2.sh generate [OPTION...]

Continues a prompt.

  --model NAME        distilbert/distilgpt2 (the default), openai-community/gpt2, or a folder
  --prompt TEXT       to continue (default: none)
  --tokens N          the most tokens to add (default: 100)
  --temperature T     0 takes the likeliest token (default: 1)
  --top-k N           draw from the N likeliest tokens, or with 0 from all (default: 50)
  --seed N            of the draws (default: 0)
  --format FORMAT     text, or ids for the tokens' numbers (default: text)
  --dtype TYPE        fp32, bf16 or fp16 (default: fp32)
  --devices SPEC      the first of these is used (default: auto)
TEXT
}

usage_train() {
  cat <<'TEXT'
usage: examples/gpt2.sh train [OPTION...]

Trains a new model on a text file, or fine-tunes one.

  --text FILE         to train on (default: the King James Bible, from Debian's bible-kjv)
  --model NAME        to fine-tune, named as for generate (default: train from scratch)
  --adapter-rank N    freeze the model, and train low-rank adapters (default: 0, for none)
  --layers N          from scratch (default: 4)
  --width N           from scratch (default: 128)
  --heads N           from scratch (default: 4)
  --tokenizer NAME    from scratch, use this model's (default: a token for each byte)
  --steps N           of the optimizer (default: 1000, or 100 to fine-tune)
  --batch-size N      windows in a batch, over all devices (default: 8, or 4 to fine-tune)
  --accumulate N      batches in a step (default: 1)
  --context N         tokens in a window (default: 64, or up to 128 to fine-tune)
  --lr RATE           AdamW's peak (default: 0.002, 0.0001 to fine-tune, 0.001 for adapters)
  --warmup N          steps to the peak, before the cosine decay (default: a tenth of all)
  --dropout P         (default: the model's, or 0 from scratch)
  --shuffle CHOICE    yes, or no for the text's own order (default: yes)
  --validate-every N  steps between validations, samples and saves (default: a fifth of all)
  --prompt TEXT       of the samples (default: the start of the text)
  --tokens N          in a sample; 0 for none (default: 64)
  --output DIR        for the result and its losses.csv (default: build/gpt2)
  --checkpoint FILE   save after each validation and on Ctrl-C; resume if FILE exists
  --seed N            of the new weights, the order and dropout (default: 0)
  --dtype TYPE        fp32, or bf16 or fp16 for mixed precision (default: fp32)
  --sharded [CHOICE]  yes to share AdamW's state out among the devices (default: no)
  --recompute [CHOICE]
                      yes to keep only each block's input for backward (default: no)
  --devices SPEC      each process's (default: its share of the GPUs, else of the cores)
  --processes N       to start on this machine, with mpirun (default: 1)
TEXT
}

usage_tokenize() {
  cat <<'TEXT'
usage: examples/gpt2.sh tokenize [OPTION...]

Prints the numbers of the tokens of standard input, one a line.

  --model NAME        distilbert/distilgpt2 (the default), openai-community/gpt2, or a folder
TEXT
}

# Writes the Bible to the cache, a verse a line and without the verses' numbers. Prints its path.
default_text() {
  local path
  path=$(cache_folder)/bible-kjv.txt
  if [[ ! -s $path ]]; then
    ensure_packages bible-kjv
    mkdir -p "$(cache_folder)"
    bible -f gen1:1-rev22:21 | cut -d ' ' -f 2- >"$path.$$" && mv "$path.$$" "$path" ||
      die "cannot write the default text to $path; name a file with --text"
  fi
  echo "$path"
}

command=${1:-}
case $command in
  generate | train | tokenize) shift ;;
  -h | --help)
    printf '%s\n\n%s\n\n%s\n' "$(usage_generate)" "$(usage_train)" "$(usage_tokenize)"
    exit
    ;;
  *) die "the first argument must be generate, train or tokenize; see examples/gpt2.sh --help" ;;
esac

has_text=
processes=1
options=()
while (($#)); do
  if [[ $1 =~ ^--(sharded|recompute)$ && ${2:--} == -* ]]; then set -- "$1=yes" "${@:2}"; fi
  read_option "$("usage_$command")" "examples/gpt2.sh $command" "$@"
  shift "$words"
  if [[ $name == --text ]]; then has_text=yes; fi
  if [[ $name == --processes ]]; then processes=$value; else options+=("$name=$value"); fi
done
[[ $processes =~ ^[1-9][0-9]*$ ]] || die "--processes must be a whole number above 0, not '$processes'"

required=(g++ cmake make libcli11-dev nlohmann-json3-dev libpcre2-dev)
launcher=()
if [[ $processes != 1 ]]; then
  required+=(libopenmpi-dev openmpi-bin)
  launcher=(mpirun -np "$processes" --oversubscribe --bind-to none)
fi
ensure_packages "${required[@]}" -- libopenblas-dev curl ca-certificates
if [[ $command == train && -z $has_text ]]; then
  text=$(default_text)
  options+=("--text=$text")
fi

configure release
say "Building. The first time takes a few minutes."
build release gpt2
exec "${launcher[@]}" "$root/build/release/examples/gpt2" "$command" "${options[@]}"
