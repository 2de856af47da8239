# The programs behind bench/run.sh and bench/profile.sh, all built by the target `benchmarks`.

add_library(lockstep_bench_settings INTERFACE)
target_include_directories(lockstep_bench_settings INTERFACE
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(lockstep_bench_settings INTERFACE
  $<IF:$<TARGET_EXISTS:lockstep::cuda>,lockstep::cuda,lockstep::lockstep>)

add_executable(bench_steps steps.cpp)
target_link_libraries(bench_steps PRIVATE lockstep_bench_settings)
if(TARGET lockstep::cuda)
  target_link_libraries(bench_steps PRIVATE CUDA::cudart)
  target_compile_definitions(bench_steps PRIVATE LOCKSTEP_BENCH_PROFILER)
endif()
if(TARGET lockstep::mpi AND MPIEXEC_EXECUTABLE AND MPI_CXX_LIBRARIES MATCHES "openmpi")
  target_link_libraries(bench_steps PRIVATE lockstep::mpi)
  target_compile_definitions(bench_steps PRIVATE LOCKSTEP_BENCH_MPI="${MPIEXEC_EXECUTABLE}")
endif()

# A copy, which the benchmark can touch to time its rebuild.
configure_file(rebuild.cpp rebuild.cpp COPYONLY)
add_executable(bench_rebuild ${CMAKE_CURRENT_BINARY_DIR}/rebuild.cpp)
target_link_libraries(bench_rebuild PRIVATE lockstep::lockstep)

add_executable(bench_checkpoint checkpoint.cpp)
target_link_libraries(bench_checkpoint PRIVATE lockstep::lockstep)

file(GLOB operations CONFIGURE_DEPENDS operations/*.cpp)
add_executable(bench_operations ${operations})
target_include_directories(bench_operations PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_operations PRIVATE lockstep::lockstep)
set_target_properties(bench_operations PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_custom_target(benchmarks)
add_dependencies(benchmarks bench_steps bench_rebuild bench_checkpoint bench_operations)

# For docs/multi-node.md. It measures nothing, so bench/run.sh leaves it out.
add_executable(bench_cost_model cost_model.cpp)
target_link_libraries(bench_cost_model PRIVATE lockstep_bench_settings)

# For bench/images.sh.
if(TARGET lockstep::images)
  add_executable(bench_images images.cpp)
  target_link_libraries(bench_images PRIVATE lockstep::images)
endif()

add_executable(bench_micro micro/main.cpp)
target_link_libraries(bench_micro PRIVATE lockstep_bench_settings)
add_dependencies(benchmarks bench_micro)
if(LOCKSTEP_OPENBLAS AND LOCKSTEP_OPENBLAS_LIBRARY)
  target_link_libraries(bench_micro PRIVATE ${LOCKSTEP_OPENBLAS_LIBRARY})
endif()
if(TARGET lockstep::cuda)
  target_link_libraries(bench_micro PRIVATE lockstep_cudnn CUDA::cudart)
  # Without cuBLAS, matrix products are timed with no yardstick.
  if(TARGET CUDA::cublas)
    target_link_libraries(bench_micro PRIVATE CUDA::cublas)
    target_compile_definitions(bench_micro PRIVATE LOCKSTEP_BENCH_CUBLAS)
  endif()
endif()

# The scripts' own logic, with stubs in place of the programs above.
find_package(Python3 COMPONENTS Interpreter)
if(LOCKSTEP_TESTS AND Python3_FOUND)
  enable_testing()
  foreach(script run profile)
    add_test(NAME bench.${script} COMMAND Python3::Interpreter -B -m unittest test_${script}
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tests)
    set_tests_properties(bench.${script} PROPERTIES LABELS bench TIMEOUT 300)
  endforeach()
endif()
