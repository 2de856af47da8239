#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/registry.hpp"

namespace lockstep {

/// Returns a description of the back ends in this program, with their versions and devices. If
/// there is no GPU, the text says why.
std::string describe();

namespace detail {

std::vector<Device> all_devices(DeviceKind kind);

/// Returns what "auto" names: every GPU, or a CPU device for each core if there is no GPU.
std::vector<Device> best_devices();

std::string list_devices(const std::vector<Device>& devices);

/// Returns a phrase for error messages that lists this machine's devices.
std::string existing_devices();

}  // namespace detail

/// Reads a list of devices, separated by commas, in any case and with any spaces.
///
/// "auto" is every GPU, or else a CPU device for each core that the affinity mask and the CPU quota
/// allow. "cuda" is every GPU, and "cpu" is `cpu:0`. A bare number is that device of the kind that
/// "auto" picks. Devices may repeat. One that does not exist is a `DeviceError`.
/// ```cpp
/// auto all = ls::devices("auto");
/// auto twice = ls::devices("cuda:0, cuda:0");
/// ```
std::vector<Device> devices(std::string_view spec = "auto");

/// Waits for the work that is queued on a device. Throws if one of its kernels found a fault, such
/// as an index out of range.
inline void synchronize(Device device) { detail::queue_of(device).synchronize(); }

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/backend/devices-inl.hpp"
#endif
