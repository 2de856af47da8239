# Checks that each header in PART, a folder or a file, compiles alone. Those of the CUDA back end
# need NVCC.

file(MAKE_DIRECTORY ${WORK})
file(GLOB_RECURSE headers RELATIVE ${ROOT}/include ${ROOT}/include/*)
list(FILTER headers INCLUDE REGEX "^lockstep/${PART}")
set(ENV{CPLUS_INCLUDE_PATH} "${MPI_INCLUDE}")
foreach(header IN LISTS headers)
  file(WRITE ${WORK}/alone.cu "#include <${header}>\n")
  if(NOT header MATCHES "^lockstep/backend/cuda/")
    set(compile ${COMPILER} -x c++ -fsyntax-only -Wall -Wextra -Wpedantic -Wshadow -Werror)
  elseif(NVCC)
    set(compile ${NVCC} --cuda -o ${WORK}/alone.ii -I${CUDNN_INCLUDE} -I${NCCL_INCLUDE})
  else()
    continue()
  endif()
  execute_process(COMMAND ${compile} -std=c++20 -DOMPI_SKIP_MPICXX -I${ROOT}/include ${WORK}/alone.cu
    RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(SEND_ERROR "${header} does not compile alone")
  endif()
endforeach()
