# Checks the search for cuDNN and NCCL, on folders that are laid out as their installers do.

cmake_minimum_required(VERSION 3.25)
include(${ROOT}/cmake/VendorLibraries.cmake)
file(REMOVE_RECURSE ${WORK})
unset(ENV{NCCL_ROOT})
set(CUDAToolkit_VERSION_MAJOR 13)

function(make_nccl prefix minor library)
  file(WRITE ${prefix}/include/nccl.h "#define NCCL_MAJOR 2\n#define NCCL_MINOR ${minor}\n")
  file(WRITE ${prefix}/${library} "")
endfunction()

# expect(<LIBRARY or PROBLEM> <text that it holds> <prefix>...)
function(expect what text)
  lockstep_find_vendor_library(NCCL HEADER nccl.h MINIMUM 2.18 PREFIXES ${ARGN})
  string(FIND "${LOCKSTEP_NCCL_${what}}" "${text}" position)
  if(position EQUAL -1)
    message(SEND_ERROR "${what} is '${LOCKSTEP_NCCL_${what}}', but should hold '${text}'")
  endif()
endfunction()

make_nccl(${WORK}/toolkit 28 lib64/libnccl.so)
make_nccl(${WORK}/old 9 lib/libnccl.so.2)
make_nccl(${WORK}/headers_only 28 lib/libother.so)
make_nccl("${WORK}/site packages/nvidia/nccl" 28 lib/libnccl.so.2)

expect(LIBRARY ${WORK}/toolkit/lib64/libnccl.so ${WORK}/old ${WORK}/headers_only ${WORK}/toolkit)

find_program(interpreter NAMES python3 python)
if(interpreter)
  set(ENV{PYTHONPATH} "${WORK}/site packages")
  expect(LIBRARY "${WORK}/site packages/nvidia/nccl/lib/libnccl.so.2" ${WORK}/old)
endif()

# A root that is given is the only place to look.
set(NCCL_ROOT ${WORK}/old)
expect(PROBLEM "version 2.9, older than 2.18" ${WORK}/toolkit)
set(NCCL_ROOT ${WORK}/headers_only)
expect(PROBLEM "no libnccl.so.2" ${WORK}/toolkit)
set(NCCL_ROOT ${WORK}/nowhere)
expect(PROBLEM "pip install nvidia-nccl-cu13" ${WORK}/toolkit)
