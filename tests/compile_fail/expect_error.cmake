# Checks that COMPILER refuses SOURCE, and that its first error holds the text that SOURCE expects.

file(READ ${SOURCE} code)
if(NOT code MATCHES "^// expect: ([^\n]+)")
  message(FATAL_ERROR "${SOURCE} must start with `// expect: <text of the first error>`")
endif()
set(expected "${CMAKE_MATCH_1}")

if(COMPILER MATCHES clang)
  set(first_error_only -ferror-limit=1)
else()
  set(first_error_only -fmax-errors=1)
endif()
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${COMPILER} -std=c++20 -fsyntax-only ${first_error_only}
          -DLOCKSTEP_LINKED_CPU -DLOCKSTEP_LINKED_CORE -I${ROOT}/include -I${ROOT}/tests ${SOURCE}
  RESULT_VARIABLE status ERROR_VARIABLE errors)

if(status EQUAL 0)
  message(FATAL_ERROR "${SOURCE} compiles, but should fail with: ${expected}")
endif()
string(FIND "${errors}" "${expected}" position)
if(position EQUAL -1)
  message(FATAL_ERROR "The first error does not say '${expected}':\n${errors}")
endif()
