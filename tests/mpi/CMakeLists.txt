# Training across real processes on this machine, on CPU devices and on simulated GPUs.

if(NOT MPIEXEC_EXECUTABLE OR NOT MPI_CXX_LIBRARIES MATCHES "openmpi|libmpi\\.")
  message(STATUS "lockstep: the tests of several processes need Open MPI's mpirun (openmpi-bin)")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests *_test.cpp)
lockstep_unity_source(unity mpi.cpp ${sources})
add_library(lockstep_mpi_bodies OBJECT ${unity})
target_link_libraries(lockstep_mpi_bodies PUBLIC lockstep_test_settings lockstep::mpi)

add_executable(lockstep_mpi_cpu)
target_link_libraries(lockstep_mpi_cpu PRIVATE lockstep_mpi_bodies lockstep_test_main)
add_custom_target(lockstep_mpi_suite DEPENDS lockstep_mpi_cpu)

# launch(cpu|sim <name> <processes> [TEST <pattern>] [WITH <variable=value>...]); see launch.sh.
function(launch backend name processes)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "TEST" "WITH")
  if(backend STREQUAL sim)
    list(APPEND arg_WITH LOCKSTEP_TEST_DEVICES=cuda)
  endif()
  add_test(NAME mpi.${backend}.${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/launch.sh
    ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:lockstep_mpi_${backend}> ${processes} ${arg_TEST})
  set_tests_properties(mpi.${backend}.${name} PROPERTIES LABELS mpi TIMEOUT 600 PROCESSORS 2
    ENVIRONMENT "${arg_WITH}" FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()

launch(cpu 2 2)
launch(cpu 3 3 WITH LOCKSTEP_TEST_BTL=self,tcp)
launch(cpu 4 4)
launch(cpu killed killed)
launch(cpu stopped stopped)
launch(cpu late 2 TEST "a message that timed out*")
launch(cpu no_loader 2 TEST "a loader that one process never makes*")
launch(cpu absent 2 TEST "a sharded gradient that no other*")
launch(cpu alone 0 TEST "without a launcher*")
launch(cpu strangers 0 TEST "processes that the launcher*")
launch(cpu thread_level 2 TEST "MPI that the program started without*")
launch(cpu own_mpi 2 TEST "MPI that the program started is*")

if(TARGET lockstep_sim_backend)
  add_executable(lockstep_mpi_sim simulated/aborts_test.cpp)
  target_link_libraries(lockstep_mpi_sim PRIVATE
    lockstep_mpi_bodies lockstep_test_main lockstep_simulator lockstep_sim_backend)
  add_dependencies(lockstep_mpi_suite lockstep_mpi_sim)
  launch(sim 2 2)
  set(some "a group trains*,a parameter that one*,a bad label*,the first process writes*,a GPU that two*,random sharded*")
  launch(sim 3 3 TEST ${some} WITH LOCKSTEP_SIM_SCHEDULE=others)
  launch(sim 4 4 TEST ${some} WITH LOCKSTEP_SIM_SCHEDULE=1)
  launch(sim killed killed)
  launch(sim visible 4 TEST "each process keeps to the GPUs*")
  launch(sim stale 2 TEST "aborts: a process that ends*")
  launch(sim silent 2 TEST "aborts: a wait for the GPU*")
  launch(sim released 2 TEST "aborts: a timeout in MPI*")
  launch(sim gather 2 TEST "aborts: a sharded step*")
  launch(sim leaving 2 TEST "aborts: leaving the group*")
  launch(sim one_card 2 TEST "two processes share a card*")
endif()
