# The examples as a user runs them, and the scripts that install and download for them.

if(NOT TARGET quickstart)
  return()
endif()

# A test cannot serve the published weights, so this program downloads a file of the test's choice.
if(TARGET lockstep_example_json)
  add_executable(hub_client hub_client.cpp)
  target_link_libraries(hub_client PRIVATE lockstep_example_json)
  set_target_properties(hub_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endif()

# A file finds the built programs in the folder LOCKSTEP_EXAMPLES_DIR. Every example also checks its
# first calls against other splits.
file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  string(REGEX REPLACE "_test$" "" name ${name})
  add_test(NAME examples.${name} COMMAND Python3::Interpreter -B ${script})
  set_tests_properties(examples.${name} PROPERTIES
    LABELS examples TIMEOUT 1200
    ENVIRONMENT "LOCKSTEP_EXAMPLES_DIR=${PROJECT_BINARY_DIR}/examples;LOCKSTEP_CHECK_PARALLEL=1")
endforeach()
