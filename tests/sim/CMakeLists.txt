# The test bodies and the unchanged CUDA back end, on simulated GPUs. See docs/testing.md.

find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT TARGET Boost::context)
  message(STATUS "lockstep: no Boost.Context, so no simulated GPUs; install libboost-context-dev")
  return()
endif()

# cuDNN needs a driver to plan attention. This one has a folder of its own and is never linked, so
# only the simulator, which opens it by its path, can find it.
add_library(lockstep_sim_libcuda SHARED simulator/libcuda/libcuda.cpp)
set_target_properties(lockstep_sim_libcuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/libcuda)
target_compile_options(lockstep_sim_libcuda PRIVATE -fno-sanitize=all)
target_link_options(lockstep_sim_libcuda PRIVATE -fno-sanitize=all)
# An object library does not pass such a dependency on to the programs that link it, but this does.
add_library(lockstep_sim_needs_libcuda INTERFACE)
add_dependencies(lockstep_sim_needs_libcuda lockstep_sim_libcuda)

# It defines the vendors' functions itself, and opens the real cuDNN and cuBLASLt where it needs
# them. Its loops stand in for the vendors', so they are optimised and never instrumented.
file(GLOB sources CONFIGURE_DEPENDS simulator/*.cpp)
add_library(lockstep_simulator OBJECT ${sources})
target_include_directories(lockstep_simulator PUBLIC include)
target_include_directories(lockstep_simulator SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${LOCKSTEP_CUDNN_INCLUDE_DIR} ${LOCKSTEP_NCCL_INCLUDE_DIR})
target_compile_definitions(lockstep_simulator PRIVATE
  LOCKSTEP_SIM_CUDNN="${LOCKSTEP_CUDNN_LIBRARY}"
  LOCKSTEP_SIM_CUBLASLT="$<TARGET_FILE:CUDA::cublasLt>"
  LOCKSTEP_SIM_LIBCUDA="$<TARGET_FILE:lockstep_sim_libcuda>")
target_compile_options(lockstep_simulator PRIVATE -O2 -fno-sanitize=all)
target_link_libraries(lockstep_simulator PUBLIC Boost::context Threads::Threads ${CMAKE_DL_LIBS}
  lockstep_sim_needs_libcuda)

# Whatever links one of these has GPUs.
function(add_simulated_backend target)
  add_library(${target} OBJECT ${ARGN} backend.cpp ../support/builtin.cpp)
  target_compile_definitions(${target} PRIVATE LOCKSTEP_LINKED_CUDA)
  target_compile_options(${target} PRIVATE -O1)
  target_link_libraries(${target} PUBLIC lockstep_simulator lockstep::lockstep)
endfunction()
add_simulated_backend(lockstep_sim_backend)

file(GLOB_RECURSE own_tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests *_test.cpp)
lockstep_unity_source(unity sim.cpp ${own_tests})
add_library(lockstep_sim_bodies OBJECT ${unity})
target_link_libraries(lockstep_sim_bodies PUBLIC
  lockstep_test_settings lockstep_simulator lockstep::lockstep)
set(all_tests lockstep_test_bodies lockstep_sim_bodies lockstep_test_main lockstep_simulator)

add_executable(lockstep_sim_tests)
target_link_libraries(lockstep_sim_tests PRIVATE ${all_tests} lockstep_sim_backend)
add_custom_target(lockstep_sim_suite DEPENDS lockstep_sim_tests)
lockstep_add_programs(sim DEVICES cuda LINK lockstep_sim_backend lockstep_simulator
  SUITE lockstep_sim_suite)

# For bench/traffic.sh.
add_executable(sim_traffic EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/traffic.cpp)
target_include_directories(sim_traffic PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(sim_traffic PRIVATE
  lockstep_test_settings lockstep_sim_backend lockstep_simulator)

# For mutants.sh: the same tests, on a copy of the back end with faults that can be switched on.
set(mutated ${CMAKE_CURRENT_BINARY_DIR}/mutated)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/lockstep/backend/cuda/*)
add_custom_command(OUTPUT ${mutated}/mutant.hpp DEPENDS ${headers} mutants/plant.py mutants/faults.py
  COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/mutants/plant.py ${PROJECT_SOURCE_DIR}/include ${mutated})
add_simulated_backend(lockstep_mutant_backend EXCLUDE_FROM_ALL ${mutated}/mutant.hpp)
target_compile_options(lockstep_mutant_backend PRIVATE
  -w "SHELL:-iquote \"${mutated}\"" "SHELL:-include mutant.hpp")
set_target_properties(lockstep_mutant_backend PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_executable(lockstep_mutant_tests EXCLUDE_FROM_ALL)
target_link_libraries(lockstep_mutant_tests PRIVATE ${all_tests} lockstep_mutant_backend)

# The whole suite runs on the first card, and as slow tests on two more. All six are planned for.
set(cards h100 a100 rtx3090 rtx4090 rtx5090 t4)
set(slow_cards t4 rtx4090)

# simulate(<name> GPUS <count> [CARD <card>] [SCHEDULE <order>] [SMS <count>]
#          [WITH <variable=value>] ARGS ...)
#
# Without CARD it also adds the slow tests sim.<card>.<name>.
function(simulate name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GPUS;CARD;SCHEDULE;SMS" "WITH;ARGS")
  foreach(setting GPUS CARD SCHEDULE SMS)
    if(DEFINED arg_${setting})
      list(APPEND arg_WITH LOCKSTEP_SIM_${setting}=${arg_${setting}})
    endif()
  endforeach()
  lockstep_add_doctest(sim.${name} lockstep_sim_tests LABELS sim DEVICES cuda ARGS ${arg_ARGS})
  set_property(TEST sim.${name} APPEND PROPERTY ENVIRONMENT ${arg_WITH})
  if(DEFINED arg_CARD)
    return()
  endif()
  foreach(card IN LISTS slow_cards)
    set(test sim.${card}.${name})
    lockstep_add_doctest(${test} lockstep_sim_tests LABELS slow DEVICES cuda ARGS ${arg_ARGS})
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ${arg_WITH} LOCKSTEP_SIM_CARD=${card})
  endforeach()
endfunction()

# A test for each file, so that a mutant is run against the quick ones first.
list(FILTER own_tests EXCLUDE REGEX "^sim/(detectors/|start_test|engines_test|workspaces_test)")
foreach(source IN LISTS own_tests)
  string(REGEX REPLACE "^sim/|_test.cpp$" "" name ${source})
  simulate(${name} GPUS 4 ARGS --source-file=*tests/${source})
endforeach()
simulate(detectors GPUS 4 ARGS --source-file=*tests/sim/detectors/*)
simulate(small_gpu GPUS 1 SMS 1 ARGS --source-file=*tests/sim/random_shapes*)
simulate(silent_peer GPUS 2 ARGS --no-skip "--test-case=a peer that falls silent*")
simulate(hidden_gpu GPUS 4 WITH CUDA_VISIBLE_DEVICES=1 ARGS --no-skip "--test-case=a hidden GPU*")
simulate(no_gpu GPUS 0 ARGS --no-skip "--test-case=without GPUs*")
simulate(idle_gpu GPUS 4 ARGS --no-skip "--test-case=work on other GPUs*")

# What depends on the card: the choice of engines, and the results of convolutions and products.
foreach(card IN LISTS cards)
  simulate(engines.${card} GPUS 2 CARD ${card} ARGS
    --source-file=*sim/engines_test*,*sim/workspaces_test*,*backend/conv_test*,*backend/matmul_test*)
endforeach()

# Every body runs on four GPUs. The other counts, each in another schedule, run what depends on the
# devices, with random programs of their own.
foreach(area IN LISTS LOCKSTEP_TEST_AREAS)
  simulate(4.${area} GPUS 4 WITH LOCKSTEP_TEST_PROGRAMS=40 ARGS --source-file=*tests/${area}/*)
endforeach()
set(counts 1 2 3 8)
set(schedules needed 1 others 2)
foreach(count schedule IN ZIP_LISTS counts schedules)
  simulate(${count} GPUS ${count} SCHEDULE ${schedule} SMS ${count}
    WITH LOCKSTEP_TEST_PROGRAMS=40 LOCKSTEP_TEST_FIRST_PROGRAM=${count}000
    ARGS --source-file=*tests/backend/*,*tests/replica/*,*tests/distributed/*,*tests/parallel/*,*tests/optim/*,*tests/io/*)
endforeach()

# The example with kernels of its own, whose error must fall from 0.5 to below 0.001.
lockstep_unity_source(unity custom_kernel.cpp custom_kernel.cu)
add_executable(sim_custom_kernel ${unity})
target_include_directories(sim_custom_kernel PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(sim_custom_kernel PRIVATE
  lockstep_test_settings lockstep_sim_backend lockstep_simulator)
add_dependencies(lockstep_sim_suite sim_custom_kernel)
add_test(NAME sim.custom_kernel COMMAND sim_custom_kernel --devices cuda:1,cuda:2 --steps 150 --points 33)
set_tests_properties(sim.custom_kernel PROPERTIES
  LABELS sim TIMEOUT 600 ENVIRONMENT LOCKSTEP_CHECK_PARALLEL=1
  PASS_REGULAR_EXPRESSION "mean squared error 0\\.000[0-9]*\n$")

# The quickstart's own source must give the CPU's losses on two GPUs of every card.
add_executable(sim_quickstart ${PROJECT_SOURCE_DIR}/examples/quickstart.cpp)
target_include_directories(sim_quickstart PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(sim_quickstart PRIVATE
  lockstep_test_settings lockstep_sim_backend lockstep_simulator)
add_dependencies(lockstep_sim_suite sim_quickstart)
find_package(Python3 COMPONENTS Interpreter)
if(Python3_FOUND)
  foreach(card IN LISTS cards)
    add_test(NAME sim.quickstart.${card} COMMAND Python3::Interpreter -B
      ${CMAKE_CURRENT_SOURCE_DIR}/quickstart_test.py $<TARGET_FILE:sim_quickstart>)
    set_tests_properties(sim.quickstart.${card} PROPERTIES
      LABELS slow TIMEOUT 1200 SKIP_RETURN_CODE 77 ENVIRONMENT LOCKSTEP_SIM_CARD=${card})
  endforeach()
  set_tests_properties(sim.quickstart.h100 PROPERTIES LABELS sim)
else()
  message(STATUS "lockstep: no Python, so the quickstart is not run on simulated GPUs")
endif()

add_test(NAME sim.unknown_card COMMAND sim_custom_kernel --devices cuda:0)
set_tests_properties(sim.unknown_card PROPERTIES LABELS sim TIMEOUT 120
  ENVIRONMENT LOCKSTEP_SIM_CARD=v100
  PASS_REGULAR_EXPRESSION "'v100', but must be one of h100, a100, rtx3090, rtx4090, rtx5090, t4\n$")
