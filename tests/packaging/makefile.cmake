# Installs lockstep, moves the prefix, and builds the project in consumer/ with its plain Makefile.

include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)
file(REMOVE_RECURSE ${WORK})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed OUTPUT_QUIET)
file(RENAME ${WORK}/installed ${WORK}/moved)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/consumer DESTINATION ${WORK})
set(ENV{PKG_CONFIG_PATH} "${WORK}/moved/${LIBDIR}/pkgconfig:$ENV{PKG_CONFIG_PATH}")

set(package lockstep)
if(CUDA)
  set(package lockstep-cuda)
endif()
run(make -C ${WORK}/consumer CXX=${COMPILER} PACKAGE=${package})
execute_process(COMMAND ${WORK}/consumer/consumer OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
if(CUDA AND output MATCHES "built without")
  message(FATAL_ERROR "${package} gave no CUDA back end:\n${output}")
endif()

if(IMAGES)
  run(make -C ${WORK}/consumer CXX=${COMPILER} PACKAGE=lockstep-images thumbnail)
endif()
