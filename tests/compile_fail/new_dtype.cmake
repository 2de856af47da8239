# Appends a value to DType in a copy of dtype.hpp, and checks that COMPILER then refuses every
# function that maps a DType to something else. So whoever adds a type is shown each place to extend.
#
# CUDA_INCLUDES is a colon-separated path with the simulator's and the vendors' headers. Without it,
# the CUDA back end is left out.
cmake_minimum_required(VERSION 3.25)

# A header is listed once for each mapping in it.
set(expected core/dtype.hpp core/dtype.hpp core/dtype.hpp io/reader.hpp io/stored_type.hpp)
set(code "#include <lockstep/lockstep.hpp>\n")
set(flags "")
if(CUDA_INCLUDES)
  list(APPEND expected backend/cuda/cudnn.hpp backend/cuda/kernels/pack.hpp
    backend/cuda/matmul_plan.hpp backend/cuda/nccl.hpp)
  string(APPEND code "#include <lockstep/backend/cuda/backend.hpp>\n")
  string(REPLACE ":" ";" flags "${CUDA_INCLUDES}")
  list(TRANSFORM flags PREPEND -I)
endif()
if(COMPILER MATCHES clang)
  list(APPEND flags -ferror-limit=0)
endif()

file(READ ${ROOT}/include/lockstep/core/dtype.hpp original)
string(REGEX REPLACE "(enum class DType[^}]*[a-z0-9]),?[ \n]*}" "\\1, appended }" changed "${original}")
if(changed STREQUAL original)
  message(FATAL_ERROR "core/dtype.hpp has no `enum class DType` to append to")
endif()
file(WRITE ${WORK}/lockstep/core/dtype.hpp "${changed}")
file(WRITE ${WORK}/program.cpp "${code}")

# The strict build makes the same warning an error, through -Wall -Werror.
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${COMPILER} -std=c++20 -fsyntax-only -Werror=switch
          -I${WORK} -I${ROOT}/include ${flags} ${WORK}/program.cpp
  ERROR_VARIABLE errors)

# A switch in a template is reported for each instantiation, so equal lines count once.
string(REGEX MATCHALL "[^\n]*:[0-9]+:[0-9]+: error: enumeration value 'appended' not handled"
  refused "${errors}")
list(REMOVE_DUPLICATES refused)
list(TRANSFORM refused REPLACE "^.*/lockstep/([^:]*):.*$" "\\1")

foreach(header IN LISTS expected)
  list(FIND refused ${header} position)
  if(position EQUAL -1)
    message(FATAL_ERROR "A mapping in ${header} accepts a DType that it does not know. Use a "
      "switch with no default. The compiler said:\n${errors}")
  endif()
  list(REMOVE_AT refused ${position})
endforeach()
