# Builds and runs the project in consumer/, which gets lockstep in the way that HOW names.

include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)
file(REMOVE_RECURSE ${WORK})
set(build ${WORK}/build)

if(HOW STREQUAL "add_subdirectory")
  # Beside the main build and with its flags, so that ccache already holds the back ends.
  set(build ${BUILD}-consumer)
  set(options -DLOCKSTEP_FOLDER=${ROOT} -DLOCKSTEP_STRICT=${STRICT})
elseif(HOW STREQUAL "fetch")
  set(options -DLOCKSTEP_URL=file://${ROOT})
elseif(HOW STREQUAL "install")
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed OUTPUT_QUIET)
  file(RENAME ${WORK}/installed ${WORK}/moved)
  set(options -DCMAKE_PREFIX_PATH=${WORK}/moved)
else()
  run(${CMAKE_CPACK_COMMAND} --config ${BUILD}/CPackConfig.cmake -B ${WORK}/packed)
  file(GLOB archive ${WORK}/packed/*.tar.gz)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${WORK}/unpacked)
  file(GLOB prefix ${WORK}/unpacked/*)
  set(options -DCMAKE_PREFIX_PATH=${prefix})
endif()

# The consumer must use the toolkit and the libraries that the main build found.
set(choices CMAKE_CUDA_COMPILER CUDNN_ROOT NCCL_ROOT CUBLAS_ROOT)
load_cache(${BUILD} READ_WITH_PREFIX main_ ${choices})
foreach(name IN LISTS choices)
  if(CUDA AND main_${name})
    list(APPEND options -D${name}=${main_${name}})
  endif()
endforeach()

# Without CUDA, the consumer is on a machine where no search finds nvcc.
if(NOT CUDA)
  foreach(name CUDACXX CUDA_HOME CUDA_PATH CUDAToolkit_ROOT)
    unset(ENV{${name}})
  endforeach()
  string(REPLACE ":" ";" folders "$ENV{PATH}:/usr/local/cuda/bin")
  foreach(folder IN LISTS folders)
    if(EXISTS ${folder}/nvcc AND NOT EXISTS ${folder}/ld)
      string(APPEND hidden "${folder};")
    endif()
  endforeach()
  file(WRITE ${WORK}/no_toolkit.cmake "set(CMAKE_IGNORE_PATH \"${hidden}\")")
  list(APPEND options --toolchain ${WORK}/no_toolkit.cmake)
endif()

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${build} --no-warn-unused-cli
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCONSUMER_CUDA=${CUDA} ${options})
run(${CMAKE_COMMAND} --build ${build})
run(${build}/consumer)

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${build}/consumer RESOLVED_DEPENDENCIES_VAR libraries
  UNRESOLVED_DEPENDENCIES_VAR unresolved)
if(NOT CUDA AND "${libraries};${unresolved}" MATCHES "libcuda|libcudnn|libcublas|libnccl")
  message(FATAL_ERROR "A program for the CPU alone needs ${libraries} ${unresolved}")
endif()
