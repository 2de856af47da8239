# Plants faults in a copy of the headers, and checks that layers.cmake reports each.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE ${WORK})
file(COPY ${ROOT}/include DESTINATION ${WORK})
file(APPEND ${WORK}/include/lockstep/core/storage.hpp [[
#include "lockstep/autograd/var.hpp"
class Reducer;
template <class T>
class Tensor;
enum class Role : std::uint8_t;
struct Holder {
  friend class detail::GraphTask;
  std::weak_ptr<ReplicatedStorage> copies;
};
]])
execute_process(
  COMMAND ${CMAKE_COMMAND} -DROOT=${WORK} -P ${CMAKE_CURRENT_LIST_DIR}/layers.cmake
  ERROR_VARIABLE errors)
foreach(name autograd/var.hpp Reducer Tensor Role GraphTask ReplicatedStorage)
  if(NOT errors MATCHES ${name})
    message(SEND_ERROR "layers.cmake missed ${name}. It said:\n${errors}")
  endif()
endforeach()
