# lockstep::cuda: the CUDA back end compiled once. Where it cannot be built, LOCKSTEP_CUDA_PROBLEM
# holds the cause and its cure.

include(${CMAKE_CURRENT_LIST_DIR}/VendorLibraries.cmake)

macro(lockstep_without_cuda)
  string(CONCAT LOCKSTEP_CUDA_PROBLEM ${ARGN})
  string(TOUPPER "${LOCKSTEP_CUDA}" lockstep_cuda_choice)
  if(LOCKSTEP_CUDA AND NOT lockstep_cuda_choice STREQUAL "AUTO")
    message(FATAL_ERROR "lockstep: ${LOCKSTEP_CUDA_PROBLEM}")
  endif()
  message(STATUS "lockstep: building without the CUDA back end: ${LOCKSTEP_CUDA_PROBLEM}")
  return()
endmacro()

if(NOT LOCKSTEP_CUDA)
  lockstep_without_cuda("LOCKSTEP_CUDA is OFF.")
endif()

# enable_language stops the whole configuration if nvcc is unusable, so try nvcc first.
if(CMAKE_CUDA_COMPILER)
  set(lockstep_nvcc "${CMAKE_CUDA_COMPILER}")
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(lockstep_nvcc "$ENV{CUDACXX}")
else()
  find_program(lockstep_nvcc nvcc NO_CACHE PATH_SUFFIXES bin
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda)
endif()
if(NOT lockstep_nvcc)
  lockstep_without_cuda("nvcc was not found. Install the CUDA toolkit, or set CMAKE_CUDA_COMPILER.")
endif()
if(NOT CMAKE_CUDA_COMPILER_LOADED)
  set(lockstep_host_compiler)
  if(CMAKE_CUDA_HOST_COMPILER)
    set(lockstep_host_compiler -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  elseif(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    set(lockstep_host_compiler -ccbin $ENV{CUDAHOSTCXX})
  endif()
  execute_process(COMMAND ${lockstep_nvcc} ${lockstep_host_compiler} -std=c++20 -x cu -E /dev/null
    RESULT_VARIABLE lockstep_status OUTPUT_QUIET ERROR_VARIABLE lockstep_complaint)
  if(NOT lockstep_status EQUAL 0)
    string(REPLACE ";" "," lockstep_complaint "${lockstep_status}: ${lockstep_complaint}")
    lockstep_without_cuda(
      "${lockstep_nvcc} cannot compile C++20. Set CMAKE_CUDA_COMPILER to the nvcc of CUDA 12 or "
      "newer, and CMAKE_CUDA_HOST_COMPILER to a g++ that it supports. (${lockstep_complaint})")
  endif()
endif()

# Only before enable_language can a choice of architectures be told from the compiler's default.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(lockstep_may_choose_architectures ON)
endif()
set(CMAKE_CUDA_COMPILER "${lockstep_nvcc}")
enable_language(CUDA)
if(lockstep_may_choose_architectures AND CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
  string(REPLACE "-real" "" lockstep_architectures "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
endif()
set(LOCKSTEP_CUDA_ARCHITECTURES "${lockstep_architectures}" CACHE STRING
  "Architectures of the CUDA back end; if empty, CMAKE_CUDA_ARCHITECTURES")
if(LOCKSTEP_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${LOCKSTEP_CUDA_ARCHITECTURES})
endif()

find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cudart)
  lockstep_without_cuda("the toolkit of ${lockstep_nvcc} lacks the runtime. Install the whole "
                        "toolkit, or set CUDAToolkit_ROOT.")
endif()

cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH lockstep_toolkit)
set(lockstep_prefixes ${lockstep_toolkit} ${CMAKE_PREFIX_PATH} $ENV{CONDA_PREFIX} /usr/local /usr)
lockstep_find_vendor_library(cuDNN HEADER cudnn_version.h MINIMUM 9.0 PREFIXES ${lockstep_prefixes})
# Communicators that share a GPU must be aborted in one group, which NCCL allows since 2.22.
lockstep_find_vendor_library(NCCL HEADER nccl.h MINIMUM 2.22 PREFIXES ${lockstep_prefixes})
if(NOT TARGET CUDA::cublasLt)
  lockstep_find_cublaslt(PREFIXES ${lockstep_prefixes})
endif()
foreach(vendor CUDNN NCCL CUBLAS)
  if(LOCKSTEP_${vendor}_PROBLEM)
    lockstep_without_cuda("${LOCKSTEP_${vendor}_PROBLEM}")
  endif()
endforeach()
foreach(vendor CUDNN NCCL)
  string(TOLOWER lockstep_${vendor} target)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${LOCKSTEP_${vendor}_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${LOCKSTEP_${vendor}_INCLUDE_DIR}")
endforeach()

# A cuBLAS from outside the toolkit gets the targets that the toolkit's would have. Its headers come
# last, since their folder may also hold those of another release of the CUDA runtime.
if(NOT TARGET CUDA::cublasLt)
  list(APPEND CUDAToolkit_INCLUDE_DIRS "${LOCKSTEP_CUBLAS_INCLUDE_DIR}")
  foreach(name cublasLt cublas)
    string(REGEX REPLACE "libcublasLt([^/]*)$" "lib${name}\\1" library "${LOCKSTEP_CUBLAS_LIBRARY}")
    if(EXISTS "${library}" AND NOT TARGET CUDA::${name})
      add_library(CUDA::${name} UNKNOWN IMPORTED)
      set_target_properties(CUDA::${name} PROPERTIES
        IMPORTED_LOCATION "${library}"
        INTERFACE_INCLUDE_DIRECTORIES "${CUDAToolkit_INCLUDE_DIRS}")
    endif()
  endforeach()
  message(STATUS "lockstep: the toolkit has no cuBLASLt, so it is ${LOCKSTEP_CUBLAS_LIBRARY}")
endif()
message(STATUS "lockstep: CUDA ${CUDAToolkit_VERSION} for architecture ${CMAKE_CUDA_ARCHITECTURES}, "
               "cuDNN ${LOCKSTEP_CUDNN_VERSION}, NCCL ${LOCKSTEP_NCCL_VERSION}")

# Shared, because the loader then registers the kernels before it runs any initialiser of the
# program, so tensors may live at namespace scope. Its users need not enable the CUDA language.
add_library(lockstep_cuda SHARED ${CMAKE_CURRENT_LIST_DIR}/backends/cuda.cu)
add_library(lockstep::cuda ALIAS lockstep_cuda)
target_link_libraries(lockstep_cuda
  PRIVATE lockstep_headers lockstep_cudnn lockstep_nccl CUDA::cublasLt CUDA::cudart ${CMAKE_DL_LIBS}
  INTERFACE lockstep_cpu)
target_compile_definitions(lockstep_cuda INTERFACE LOCKSTEP_LINKED_CUDA)
# nvcc warns of a second -O.
target_compile_options(lockstep_cuda PRIVATE $<$<NOT:$<CONFIG:Release,RelWithDebInfo,MinSizeRel>>:-O2>)
# Linked as CUDA, it would lack the toolkit's folder in its run path, which the loader may not know.
set_target_properties(lockstep_cuda PROPERTIES
  EXPORT_NAME cuda
  LINKER_LANGUAGE CXX
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  CUDA_RUNTIME_LIBRARY None
  CUDA_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT LOCKSTEP_INSTALL)
  set_target_properties(lockstep_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
