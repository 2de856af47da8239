# Checks that a toolchain which will not do is refused while configuring, with the cure.

cmake_minimum_required(VERSION 3.25)
file(REMOVE_RECURSE ${WORK})

# expect(<exit status> <text of the output> <option>...)
function(expect expected_status text)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -S ${ROOT} -B ${WORK}/build -DCMAKE_CXX_COMPILER=${COMPILER}
            -DLOCKSTEP_TESTS=OFF -DLOCKSTEP_EXAMPLES=OFF -DLOCKSTEP_MPI=OFF ${ARGN}
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  string(REGEX REPLACE "[ \n]+" " " output "${output}")
  if(NOT status EQUAL expected_status OR NOT output MATCHES "${text}")
    message(SEND_ERROR "${ARGN} should give ${expected_status} and '${text}', not ${status}: ${output}")
  endif()
endfunction()

set(no_nvcc -DCMAKE_CUDA_COMPILER=${WORK}/nvcc)
expect(0 "building without the CUDA back end" ${no_nvcc} -DLOCKSTEP_CUDA=AUTO)
expect(1 "Set CMAKE_CUDA_COMPILER" ${no_nvcc} -DLOCKSTEP_CUDA=ON)

expect(0 "no MPI, so no lockstep::mpi" ${no_nvcc} -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_MPI=ON
  -DMPI_SKIP_COMPILER_WRAPPER=ON -DMPI_SKIP_GUESSING=ON -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON)

file(WRITE ${WORK}/old_compiler.cmake "set(CMAKE_CXX_COMPILER_VERSION 10.2)")
expect(1 "version 10.2.*-DCMAKE_CXX_COMPILER=" -DCMAKE_PROJECT_INCLUDE=${WORK}/old_compiler.cmake)

if(NVCC)
  file(WRITE ${WORK}/old/include/cudnn_version.h "#define CUDNN_MAJOR 8\n#define CUDNN_MINOR 9\n")
  expect(1 "version 8.9, older than 9.0. Install it" -UCMAKE_PROJECT_INCLUDE
    -DLOCKSTEP_CUDA=ON -DCMAKE_CUDA_COMPILER=${NVCC} -DCUDNN_ROOT=${WORK}/old)
  file(WRITE ${WORK}/old/include/nccl.h "#define NCCL_MAJOR 2\n#define NCCL_MINOR 21\n")
  string(REGEX REPLACE "/include(/[^/]+)?$" "" cudnn_root ${CUDNN_INCLUDE})
  expect(1 "version 2.21, older than 2.22. Install it"
    -DCUDNN_ROOT=${cudnn_root} -DNCCL_ROOT=${WORK}/old)
endif()
