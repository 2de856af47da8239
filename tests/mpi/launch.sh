#!/usr/bin/env bash
# launch.sh MPIRUN PROGRAM PROCESSES [TEST]   runs the ordinary tests, or those that match;
#                                             0 processes is one without a launcher
# launch.sh MPIRUN PROGRAM killed|stopped     loses one of three processes, and then resumes
set -euo pipefail
mpirun=$1 program=$2 how=$3

LOCKSTEP_TEST_FOLDER=$(mktemp -d)
trap 'rm -rf "$LOCKSTEP_TEST_FOLDER"' EXIT
export LOCKSTEP_TEST_FOLDER LOCKSTEP_SIM_NETWORK=$LOCKSTEP_TEST_FOLDER LOCKSTEP_SIM_GPUS=8
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Nothing leaves this machine, and what a killed process leaves behind goes with the folder.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=${LOCKSTEP_TEST_BTL:-self,vader} OMPI_MCA_osc=sm
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_orte_tmpdir_base=$LOCKSTEP_TEST_FOLDER
export OMPI_MCA_btl_vader_backing_directory=$LOCKSTEP_TEST_FOLDER
# Open MPI never frees some of its memory.
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}detect_leaks=0

# start PROCESSES TEST [MPIRUN_OPTION...]
start() {
  local command=("$program" --no-colors --no-intro)
  if [[ $2 ]]; then command+=(--no-skip "--test-case=$2"); fi
  if (($1 > 0)); then
    command=("$mpirun" -np "$1" --host "localhost:$1" --oversubscribe --bind-to none "${@:3}" "${command[@]}")
  fi
  "${command[@]}"
}

if [[ $how != killed && $how != stopped ]]; then
  start "$how" "${4:-}"
  exit
fi

# mpirun would end the others within a second of a death, and so hide what they do by themselves.
options=()
if [[ $how == killed ]]; then options=(--enable-recovery); fi
start 3 "a $how process*" "${options[@]}" || true
tail -n +1 "$LOCKSTEP_TEST_FOLDER"/right.{0,2} || {
  tail -n +1 "$LOCKSTEP_TEST_FOLDER"/wrong.*
  exit 1
}
for processes in 0 2 4; do start $processes "the last checkpoint*"; done
