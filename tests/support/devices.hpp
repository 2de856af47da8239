#pragma once

#include <cstddef>
#include <cstdlib>
#include <vector>

#include "lockstep/backend/builtin.hpp"
#include "lockstep/backend/devices.hpp"

// One test body serves every back end: it asks here for its devices.
namespace lockstep::test {

/// The list in LOCKSTEP_TEST_DEVICES, or eight CPU devices.
inline const std::vector<Device>& device_pool() {
  static const std::vector<Device> pool = [] {
    const char* spec = std::getenv("LOCKSTEP_TEST_DEVICES");
    return lockstep::devices(spec != nullptr ? spec
                                             : "cpu:0,cpu:1,cpu:2,cpu:3,cpu:4,cpu:5,cpu:6,cpu:7");
  }();
  return pool;
}

/// The pool is used round and round, so on one GPU every index gives that GPU.
inline Device device(int index = 0) {
  return device_pool()[static_cast<std::size_t>(index) % device_pool().size()];
}

inline std::vector<Device> replicas(int count) {
  std::vector<Device> list;
  list.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) list.push_back(device(i));
  return list;
}

/// A device that differs from `device(0)`, even where there is one GPU.
inline Device other_device() {
  return device(1) != device(0) ? device(1) : Device(DeviceKind::cpu, device(0).index() + 1);
}

}  // namespace lockstep::test
