set(LOCKSTEP_DOCTEST_HEADER "$ENV{LOCKSTEP_DOCTEST_HEADER}" CACHE FILEPATH
  "A lone doctest.h; if empty, the installed one")
option(LOCKSTEP_SIM_TESTS "Run the tests on simulated GPUs, where the toolkit is installed" ON)
option(LOCKSTEP_GPU_TESTS "Run the tests on this machine's GPUs" OFF)
option(LOCKSTEP_NVCC_TESTS "Compile the tests and the examples with nvcc as well" OFF)

include(support/Testing.cmake)

# What every test source is compiled with. The arithmetic is in the back ends, so -O0 costs little.
add_library(lockstep_test_settings INTERFACE)
target_include_directories(lockstep_test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(lockstep_test_settings INTERFACE -O0)
target_compile_definitions(lockstep_test_settings INTERFACE
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS LOCKSTEP_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(lockstep_test_settings INTERFACE lockstep_doctest)

add_library(lockstep_test_main OBJECT support/main.cpp)
target_link_libraries(lockstep_test_main PUBLIC lockstep_test_settings)

# The test bodies, <area>/*_test.cpp, are compiled once, an area at a time, and know only of the CPU
# back end. One more source file that is built with LOCKSTEP_LINKED_CUDA registers the other.
file(GLOB_RECURSE bodies CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(FILTER bodies EXCLUDE REGEX "^(sim|gpu|mpi|fuzz|packaging|pytorch)/")
list(TRANSFORM bodies REPLACE "/.*" "" OUTPUT_VARIABLE LOCKSTEP_TEST_AREAS)
list(REMOVE_DUPLICATES LOCKSTEP_TEST_AREAS)
set(LOCKSTEP_ONLY_AREAS "" CACHE STRING "Folders of test bodies to build; if empty, all")
if(LOCKSTEP_ONLY_AREAS)
  set(LOCKSTEP_TEST_AREAS ${LOCKSTEP_ONLY_AREAS})
endif()

add_library(lockstep_test_bodies OBJECT support/builtin.cpp)
target_link_libraries(lockstep_test_bodies PUBLIC lockstep_test_settings lockstep::lockstep)
add_executable(lockstep_tests)
target_link_libraries(lockstep_tests PRIVATE lockstep_test_bodies lockstep_test_main)
foreach(area IN LISTS LOCKSTEP_TEST_AREAS)
  set(sources ${bodies})
  list(FILTER sources INCLUDE REGEX "^${area}/")
  lockstep_unity_source(unity ${area}.cpp ${sources})
  target_sources(lockstep_test_bodies PRIVATE ${unity})
  lockstep_add_doctest(cpu.${area} lockstep_tests LABELS cpu ARGS --source-file=*tests/${area}/*)
endforeach()

add_subdirectory(programs)
if(LOCKSTEP_SIM_TESTS AND TARGET lockstep_cudnn)
  add_subdirectory(sim)
endif()

if(TARGET lockstep::images AND NOT LOCKSTEP_ONLY_AREAS)
  add_subdirectory(images)
endif()
if(TARGET lockstep::mpi AND NOT LOCKSTEP_ONLY_AREAS)
  add_subdirectory(mpi)
endif()
if(TARGET lockstep_cuda)
  add_subdirectory(gpu)
endif()

# Sanitizers add nothing to what follows, which tests the compilers and the vendors' libraries.
if(LOCKSTEP_SANITIZE)
  return()
endif()

lockstep_add_doctest(cpu.long_random_programs lockstep_tests LABELS slow
  ARGS "--test-case=random programs*")
set_tests_properties(cpu.long_random_programs PROPERTIES
  ENVIRONMENT LOCKSTEP_TEST_PROGRAMS=20000 TIMEOUT 7200)

add_custom_target(lockstep_slow_suite)
foreach(type float bfloat16 float16)
  add_executable(random_programs_${type} EXCLUDE_FROM_ALL
    parallel/random_programs_test.cpp support/builtin.cpp)
  target_compile_definitions(random_programs_${type} PRIVATE LOCKSTEP_TEST_FLOAT=${type})
  target_link_libraries(random_programs_${type} PRIVATE lockstep_test_main lockstep::lockstep)
  set_target_properties(random_programs_${type} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(lockstep_slow_suite random_programs_${type})
  lockstep_add_doctest(cpu.check_random_programs.${type} random_programs_${type} LABELS slow
    ARGS "--test-case=*pass check_parallel")
  set_tests_properties(cpu.check_random_programs.${type} PROPERTIES
    ENVIRONMENT LOCKSTEP_TEST_PROGRAMS=5000)
endforeach()

add_subdirectory(compile_fail)
add_subdirectory(packaging)
add_subdirectory(pytorch)
find_package(Python3 COMPONENTS Interpreter)
if(Python3_FOUND)
  add_subdirectory(docs)
  add_test(NAME packaging.gpu_kit
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/gpu/kit_test.py)
  set_tests_properties(packaging.gpu_kit PROPERTIES LABELS packaging TIMEOUT 300
    ENVIRONMENT "LOCKSTEP_DOCTEST_HEADER=${doctest_header}")
  if(LOCKSTEP_EXAMPLES)
    add_subdirectory(examples)
  endif()
else()
  message(STATUS "lockstep: no Python, so the examples are not run, nor the manual compiled")
endif()
