# The test bodies with the real CUDA back end, and the tests that only a real GPU can run. They are
# built wherever the toolkit is, and run where LOCKSTEP_GPU_TESTS is on.

# Two processes as two NCCL ranks on one card.
add_library(lockstep_two_ranks OBJECT two_ranks.cpp)
target_link_libraries(lockstep_two_ranks PUBLIC lockstep::lockstep)

# add_two_rank_tests(gpu|sim [<argument of two_ranks.sh>]) runs each check in both of NCCL's modes.
function(add_two_rank_tests label)
  set(modes blocking nonblocking)
  set(settings NCCL_COMM_BLOCKING=1 NCCL_COMM_BLOCKING=0)
  foreach(check values deadline host_time)
    foreach(mode setting IN ZIP_LISTS modes settings)
      set(name ${label}.two_ranks.${check}.${mode})
      add_test(NAME ${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/two_ranks.sh
        $<TARGET_FILE:${label}_two_ranks> ${check} ${ARGN})
      set_tests_properties(${name} PROPERTIES
        LABELS "${label};two_ranks" TIMEOUT 100 ENVIRONMENT ${setting})
    endforeach()
  endforeach()
endfunction()

# A rehearsal, so that a card's time does not go into faults of the program itself.
if(TARGET lockstep_sim_backend)
  add_executable(sim_two_ranks)
  target_link_libraries(sim_two_ranks PRIVATE
    lockstep_two_ranks lockstep_simulator lockstep_sim_backend)
  add_dependencies(lockstep_sim_suite sim_two_ranks)
  add_two_rank_tests(sim simulated)
endif()

# The host's sanitizers add nothing to what needs the vendors' libraries.
if(LOCKSTEP_SANITIZE)
  return()
endif()

file(GLOB gpu_tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests *_test.cpp)
lockstep_unity_source(unity gpu.cpp ${gpu_tests})
add_library(lockstep_gpu_bodies OBJECT ${unity})
target_link_libraries(lockstep_gpu_bodies PUBLIC lockstep_test_settings lockstep::cuda)
add_library(lockstep_gpu_registration OBJECT ../support/builtin.cpp)
target_link_libraries(lockstep_gpu_registration PUBLIC lockstep::cuda)

add_executable(lockstep_gpu_tests)
target_link_libraries(lockstep_gpu_tests PRIVATE
  lockstep_gpu_bodies lockstep_test_bodies lockstep_test_main)
add_custom_target(lockstep_gpu_suite DEPENDS lockstep_gpu_tests)

add_executable(gpu_two_ranks)
target_link_libraries(gpu_two_ranks PRIVATE lockstep_two_ranks lockstep_gpu_registration)

# nvcc has a front end of its own, which refuses some of what g++ accepts.
if(LOCKSTEP_NVCC_TESTS)
  add_executable(lockstep_nvcc_tests)
  foreach(area IN LISTS LOCKSTEP_TEST_AREAS)
    set(sources ${bodies})
    list(FILTER sources INCLUDE REGEX "^${area}/")
    # The random programs take minutes to compile, and use only what the other tests do.
    list(FILTER sources EXCLUDE REGEX random_programs)
    lockstep_unity_source(unity ${area}.cu ${sources})
    target_sources(lockstep_nvcc_tests PRIVATE ${unity})
  endforeach()
  target_link_libraries(lockstep_nvcc_tests PRIVATE
    lockstep_test_main lockstep_test_settings lockstep::cuda)
  lockstep_add_doctest(nvcc.bodies lockstep_nvcc_tests LABELS nvcc)

  lockstep_unity_source(unity quickstart.cu quickstart.cpp)
  add_executable(lockstep_nvcc_quickstart ${unity})
  target_include_directories(lockstep_nvcc_quickstart PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(lockstep_nvcc_quickstart PRIVATE lockstep::cuda)
endif()

if(NOT LOCKSTEP_GPU_TESTS)
  return()
endif()

# Each process takes some hundred MiB of the GPU, so at most 16 run at once, however many cores.
include(ProcessorCount)
ProcessorCount(cores)
math(EXPR share "(${cores} - 1) / 16 + 1")

lockstep_add_doctest(gpu.device lockstep_gpu_tests LABELS gpu DEVICES cuda
  ARGS --source-file=*tests/gpu/device_test.cpp)
set_tests_properties(gpu.device PROPERTIES TIMEOUT 60 FIXTURES_SETUP gpu)

# on_gpus(<name> <devices> <source file>). A hang ends early enough to leave a report, and NCCL
# needs no network.
function(on_gpus name devices source)
  lockstep_add_doctest(gpu.${name} lockstep_gpu_tests LABELS gpu DEVICES ${devices}
    ARGS --source-file=*tests/${source})
  set_tests_properties(gpu.${name} PROPERTIES TIMEOUT 300 PROCESSORS ${share} FIXTURES_REQUIRED gpu)
  set_property(TEST gpu.${name} APPEND PROPERTY ENVIRONMENT NCCL_SOCKET_IFNAME=lo NCCL_DEBUG=WARN)
endfunction()

# Sets `result` to backend.conv for backend/conv_test.cpp.
function(name_of_source result source)
  string(REGEX REPLACE "_test.cpp$" "" name ${source})
  string(REPLACE / . name ${name})
  set(${result} ${name} PARENT_SCOPE)
endfunction()

# A process for each file: they run side by side, and a kernel that fails spoils only its own.
list(JOIN LOCKSTEP_TEST_AREAS | areas)
set(sources ${bodies})
list(FILTER sources INCLUDE REGEX "^(${areas})/")
foreach(source IN LISTS sources)
  name_of_source(name ${source})
  on_gpus(${name} cuda ${source})
  if(source MATCHES "^(backend|parallel|optim|io)/")
    on_gpus(one_gpu_twice.${name} cuda:0,cuda:0 ${source})
  endif()
endforeach()
on_gpus(nccl cuda gpu/nccl_test.cpp)
on_gpus(cudnn cuda:0 gpu/cudnn_test.cpp)
on_gpus(large_shapes cuda:0 gpu/large_shapes_test.cpp)
lockstep_add_programs(gpu DEVICES cuda LINK lockstep_gpu_registration SUITE lockstep_gpu_suite)

add_two_rank_tests(gpu)
set_tests_properties(gpu.two_ranks.host_time.blocking gpu.two_ranks.host_time.nonblocking
  PROPERTIES RUN_SERIAL ON)

find_program(LOCKSTEP_COMPUTE_SANITIZER compute-sanitizer HINTS ${CUDAToolkit_BIN_DIR})
if(NOT LOCKSTEP_COMPUTE_SANITIZER)
  message(STATUS "lockstep: no compute-sanitizer, so its pass is left out; "
                 "set LOCKSTEP_COMPUTE_SANITIZER to its path")
  return()
endif()
# Only the kernels' own tests, and only our kernels: the tools slow a launch down many times over.
# They run last, since processes take turns on a GPU. The tests make some calls fail on purpose, so
# failed calls are not findings.
get_directory_property(others TESTS)
list(FILTER sources INCLUDE REGEX "^backend/")
list(FILTER sources EXCLUDE REGEX "/(conv|matmul)_test")
foreach(tool memcheck racecheck synccheck)
  foreach(source IN LISTS sources)
    name_of_source(name ${source})
    add_test(NAME gpu.${tool}.${name}
      COMMAND ${LOCKSTEP_COMPUTE_SANITIZER} --tool ${tool} --error-exitcode 1 --report-api-errors no
              --kernel-name kns=lockstep $<TARGET_FILE:lockstep_gpu_tests>
              --source-file=*tests/${source})
    set_tests_properties(gpu.${tool}.${name} PROPERTIES
      LABELS "gpu;compute_sanitizer" TIMEOUT 300 PROCESSORS ${share} DEPENDS "${others}"
      ENVIRONMENT "LOCKSTEP_TEST_DEVICES=cuda:0;NCCL_SOCKET_IFNAME=lo"
      FAIL_REGULAR_EXPRESSION "test cases: +0 " SKIP_REGULAR_EXPRESSION "Device not supported")
  endforeach()
endforeach()
