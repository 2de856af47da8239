# lockstep's side of tests/run.sh pytorch, which alone builds it.

add_executable(lockstep_peer EXCLUDE_FROM_ALL main.cpp operations.cpp layers.cpp models.cpp)
target_link_libraries(lockstep_peer PRIVATE lockstep_test_settings lockstep::lockstep)
if(LOCKSTEP_GPU_TESTS AND TARGET lockstep::cuda)
  target_link_libraries(lockstep_peer PRIVATE lockstep::cuda)
endif()
