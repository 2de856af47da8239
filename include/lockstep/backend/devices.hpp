#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/registry.hpp"

namespace lockstep {

/// Returns a description of the back ends in this program, with their versions and devices. If
/// there is no GPU, the text says why.
std::string describe();

namespace detail {

inline std::vector<Device> all_devices(DeviceKind kind) {
  std::vector<Device> found;
  Backend* backend = find_backend(kind);
  const int count = backend != nullptr ? backend->device_count() : 0;
  found.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) found.emplace_back(kind, i);
  return found;
}

/// Returns what "auto" names: every GPU, or a CPU device for each core if there is no GPU.
inline std::vector<Device> best_devices() {
  std::vector<Device> gpus = all_devices(DeviceKind::cuda);
  return gpus.empty() ? all_devices(DeviceKind::cpu) : gpus;
}

inline std::string list_devices(const std::vector<Device>& devices) {
  std::string text;
  for (const Device device : devices) text += (text.empty() ? "" : ", ") + device.str();
  return text;
}

/// Returns a phrase for error messages that lists this machine's devices.
inline std::string existing_devices() {
  const std::vector<Device> gpus = all_devices(DeviceKind::cuda);
  return concat("this machine has ", gpus.empty() ? "no GPU" : list_devices(gpus), " and ",
                list_devices(all_devices(DeviceKind::cpu)));
}

}  // namespace detail

/// Reads a list of devices, separated by commas, in any case and with any spaces.
///
/// "auto" is every GPU, or else a CPU device for each core that the affinity mask and the CPU quota
/// allow. "cuda" is every GPU, and "cpu" is
/// `cpu:0`. A bare number is that device of the kind that "auto" picks. Devices may repeat.
std::vector<Device> devices(std::string_view spec = "auto");

/// Waits for the work that is queued on a device. Throws if one of its kernels found a fault, such
/// as an index out of range.
inline void synchronize(Device device) { detail::queue_of(device).synchronize(); }

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/backend/devices-inl.hpp"
#endif
