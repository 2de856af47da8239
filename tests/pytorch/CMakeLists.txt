# lockstep's side of tests/run.sh pytorch, which alone builds it.

file(GLOB sources CONFIGURE_DEPENDS *.cpp ports/*.cpp)
add_executable(lockstep_peer EXCLUDE_FROM_ALL ${sources})
target_link_libraries(lockstep_peer PRIVATE lockstep_test_settings lockstep::lockstep)
# Python loads this one, so that both sides of an exchange are in one process.
if(TARGET lockstep::dlpack)
  add_library(lockstep_exchange MODULE EXCLUDE_FROM_ALL exchange/exchange.cpp)
  target_link_libraries(lockstep_exchange PRIVATE lockstep_test_settings lockstep::dlpack)
  add_dependencies(lockstep_peer lockstep_exchange)
endif()
if(TARGET lockstep::images)
  target_link_libraries(lockstep_peer PRIVATE lockstep::images)
endif()
if(LOCKSTEP_GPU_TESTS AND TARGET lockstep::cuda)
  target_link_libraries(lockstep_peer PRIVATE lockstep::cuda)
endif()
