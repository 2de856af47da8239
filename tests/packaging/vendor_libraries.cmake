# Checks the search for cuDNN, NCCL and cuBLAS, on folders that are laid out as their installers do.

cmake_minimum_required(VERSION 3.25)
include(${ROOT}/cmake/VendorLibraries.cmake)
file(REMOVE_RECURSE ${WORK})
unset(ENV{NCCL_ROOT})
unset(ENV{CUBLAS_ROOT})
set(CUDAToolkit_VERSION_MAJOR 13)

function(make_nccl prefix minor library)
  file(WRITE ${prefix}/include/nccl.h "#define NCCL_MAJOR 2\n#define NCCL_MINOR ${minor}\n")
  file(WRITE ${prefix}/${library} "")
endfunction()

function(make_cublas prefix major)
  file(WRITE ${prefix}/include/cublas_api.h
    "#define CUBLAS_VER_MAJOR ${major}\n#define CUBLAS_VER_MINOR 1\n")
  file(WRITE ${prefix}/lib/libcublasLt.so.${major} "")
endfunction()

function(check variable text)
  string(FIND "${${variable}}" "${text}" position)
  if(position EQUAL -1)
    message(SEND_ERROR "${variable} is '${${variable}}', but should hold '${text}'")
  endif()
endfunction()

# expect(<LIBRARY or PROBLEM> <text that it holds> <prefix>...)
function(expect what text)
  lockstep_find_vendor_library(NCCL HEADER nccl.h MINIMUM 2.22 PREFIXES ${ARGN})
  check(LOCKSTEP_NCCL_${what} "${text}")
endfunction()

# expect_cublas(<major version of CUDA> <LIBRARY or PROBLEM> <text that it holds>)
function(expect_cublas CUDAToolkit_VERSION_MAJOR what text)
  lockstep_find_cublaslt(PREFIXES ${WORK}/toolkit)
  check(LOCKSTEP_CUBLAS_${what} "${text}")
endfunction()

make_nccl(${WORK}/toolkit 28 lib64/libnccl.so)
make_nccl(${WORK}/old 9 lib/libnccl.so.2)
make_nccl(${WORK}/headers_only 28 lib/libother.so)
make_nccl("${WORK}/site packages/nvidia/nccl" 28 lib/libnccl.so.2)
make_cublas("${WORK}/site packages/nvidia/cublas" 12)
make_cublas("${WORK}/site packages/nvidia/cu13" 13)

expect(LIBRARY ${WORK}/toolkit/lib64/libnccl.so ${WORK}/old ${WORK}/headers_only ${WORK}/toolkit)

find_program(interpreter NAMES python3 python)
if(interpreter)
  set(ENV{PYTHONPATH} "${WORK}/site packages")
  expect(LIBRARY "${WORK}/site packages/nvidia/nccl/lib/libnccl.so.2" ${WORK}/old)
  # Where both wheels are installed, each toolkit gets its own.
  expect_cublas(12 LIBRARY "${WORK}/site packages/nvidia/cublas/lib/libcublasLt.so.12")
  expect_cublas(13 LIBRARY "${WORK}/site packages/nvidia/cu13/lib/libcublasLt.so.13")
endif()

# A root that is given is the only place to look.
set(NCCL_ROOT ${WORK}/old)
expect(PROBLEM "version 2.9, older than 2.22" ${WORK}/toolkit)
set(NCCL_ROOT ${WORK}/headers_only)
expect(PROBLEM "no libnccl.so.2" ${WORK}/toolkit)
set(NCCL_ROOT ${WORK}/nowhere)
expect(PROBLEM "pip install nvidia-nccl-cu13" ${WORK}/toolkit)
set(CUBLAS_ROOT "${WORK}/site packages/nvidia/cublas")
expect_cublas(13 PROBLEM "version 12.1, older than 13.0. Install it (`pip install nvidia-cublas~=13.0`")
set(CUBLAS_ROOT ${WORK}/nowhere)
expect_cublas(12 PROBLEM "pip install nvidia-cublas-cu12")
