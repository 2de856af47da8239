# doctest, and the functions that the tests' CMake files share.

if(LOCKSTEP_DOCTEST_HEADER)
  cmake_path(ABSOLUTE_PATH LOCKSTEP_DOCTEST_HEADER BASE_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE doctest_header)
else()
  find_file(doctest_header doctest.h PATH_SUFFIXES doctest NO_CACHE)
endif()
if(NOT EXISTS "${doctest_header}" OR IS_DIRECTORY "${doctest_header}")
  message(FATAL_ERROR "lockstep: the tests need doctest.h (${doctest_header}). Install doctest-dev, "
    "set LOCKSTEP_DOCTEST_HEADER to a copy of that file, or pass -DLOCKSTEP_TESTS=OFF.")
endif()
cmake_path(GET doctest_header PARENT_PATH doctest_folder)
add_library(lockstep_doctest INTERFACE)
target_include_directories(lockstep_doctest SYSTEM INTERFACE ${doctest_folder})

# Writes a source file that includes the given ones, and sets `result` to its path. Unlike CMake's
# own unity files it holds relative paths, so that ccache serves every checkout from one entry.
function(lockstep_unity_source result name)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"  // NOLINT(bugprone-suspicious-include)\n"
    OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  set(path ${CMAKE_CURRENT_BINARY_DIR}/unity/${name})
  file(CONFIGURE OUTPUT ${path} CONTENT "${text}" @ONLY)
  set(${result} ${path} PARENT_SCOPE)
endfunction()

# lockstep_add_doctest(<name> <executable> LABELS <label>... [DEVICES <list>] [ARGS <argument>...])
function(lockstep_add_doctest name executable)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "DEVICES" "LABELS;ARGS")
  add_test(NAME ${name} COMMAND ${executable} ${arg_ARGS})
  # doctest reports success when its filters match nothing.
  set_tests_properties(${name} PROPERTIES
    LABELS "${arg_LABELS}" TIMEOUT 1200 FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  if(arg_DEVICES)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT LOCKSTEP_TEST_DEVICES=${arg_DEVICES})
  endif()
endfunction()
