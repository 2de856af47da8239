# Builds the consumer from include/ alone, with one command: nvcc's if NVCC is set, else COMPILER's.

include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)
file(MAKE_DIRECTORY ${WORK})
set(consumer ${CMAKE_CURRENT_LIST_DIR}/consumer)
set(sources ${consumer}/train.cpp ${consumer}/inputs.cpp)

if(NVCC)
  run(${NVCC} -std=c++20 -I${ROOT}/include ${consumer}/main.cu ${sources} -lcudnn -lcublasLt -lnccl
      -I${CUDNN_INCLUDE} -I${NCCL_INCLUDE} -L${CUDNN_LIB} -L${NCCL_LIB}
      -Werror=all-warnings -o ${WORK}/consumer)
  set(ENV{LD_LIBRARY_PATH} "${CUDNN_LIB}:${NCCL_LIB}:$ENV{LD_LIBRARY_PATH}")
else()
  run(${COMPILER} -std=c++20 -I${ROOT}/include -x c++ ${consumer}/main.cu ${sources}
      -Wall -Wextra -Wpedantic -Wshadow -Werror -o ${WORK}/consumer)
endif()
run(${WORK}/consumer)
