#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/devices.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_INLINE std::vector<Device> all_devices(DeviceKind kind) {
  std::vector<Device> found;
  Backend* backend = find_backend(kind);
  const int count = backend != nullptr ? backend->device_count() : 0;
  found.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) found.emplace_back(kind, i);
  return found;
}

LOCKSTEP_INLINE std::vector<Device> best_devices() {
  std::vector<Device> gpus = all_devices(DeviceKind::cuda);
  return gpus.empty() ? all_devices(DeviceKind::cpu) : gpus;
}

LOCKSTEP_INLINE std::string list_devices(const std::vector<Device>& devices) {
  std::string text;
  for (const Device device : devices) text += (text.empty() ? "" : ", ") + device.str();
  return text;
}

LOCKSTEP_INLINE std::string existing_devices() {
  const std::vector<Device> gpus = all_devices(DeviceKind::cuda);
  return concat("this machine has ", gpus.empty() ? "no GPU" : list_devices(gpus), " and ",
                list_devices(all_devices(DeviceKind::cpu)));
}

/// Returns the devices that one entry of a device list names, or none if the entry is not valid.
inline std::vector<Device> devices_named(const std::string& entry) {
  if (entry == "auto") return best_devices();
  if (entry == "cuda") {
    queue_of(Device(DeviceKind::cuda, 0));  // If there is no GPU, this throws the reason.
    return all_devices(DeviceKind::cuda);
  }
  if (const std::optional<int> index = parse_device_index(entry)) {
    return {Device(best_devices().front().kind(), *index)};
  }
  if (const std::optional<Device> device = Device::parse(entry)) return {*device};
  return {};
}

}  // namespace detail

LOCKSTEP_INLINE std::string describe() {
  detail::Backend* cuda = detail::find_backend(DeviceKind::cuda);
  return detail::concat(
      "lockstep " LOCKSTEP_VERSION "\n", detail::backend_of(Device()).describe(), "\n",
      cuda != nullptr ? cuda->describe() : detail::concat("cuda: no GPU: ", detail::cuda_not_built),
      "\n");
}

LOCKSTEP_INLINE std::vector<Device> devices(std::string_view spec) {
  constexpr const char* cure = R"(; write "auto", "cuda" or a list such as "cuda:0,cuda:1")";
  std::vector<Device> list;
  for (std::size_t start = 0; start <= spec.size();) {
    const std::size_t comma = std::min(spec.find(',', start), spec.size());
    const std::string entry = detail::trimmed_lower_case(spec.substr(start, comma - start));
    start = comma + 1;
    if (entry.empty()) continue;
    try {
      const std::vector<Device> named = detail::devices_named(entry);
      if (named.empty()) detail::fail<DeviceError>("'", entry, "' names no device", cure);
      for (const Device device : named) detail::queue_of(device);
      list.insert(list.end(), named.begin(), named.end());
    } catch (const DeviceError& error) {
      detail::fail<DeviceError>("devices: ", error.what(), "; ", detail::existing_devices());
    }
  }
  if (list.empty()) {
    detail::fail<DeviceError>("devices: the list '", spec, "' is empty", cure, "; ",
                              detail::existing_devices());
  }
  return list;
}

}  // namespace lockstep
