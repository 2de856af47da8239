#pragma once

#include <atomic>

#include "lockstep/backend/backend.hpp"
#include "lockstep/core/config.hpp"
#include "lockstep/core/device.hpp"

namespace lockstep::detail {

/// A function that returns the only instance of a back end, and creates it on the first call.
using BackendAccessor = Backend& (*)();

LOCKSTEP_VISIBLE inline std::atomic<BackendAccessor>& backend_slot(DeviceKind kind) {
  static constinit std::atomic<BackendAccessor> slots[2]{};
  return slots[static_cast<int>(kind)];
}

/// Registers a back end, unless one of this kind is registered already. Every source file calls
/// this, and keeping the first makes all parts of a program use the same instance.
inline void register_backend(DeviceKind kind, BackendAccessor accessor) {
  BackendAccessor none = nullptr;
  backend_slot(kind).compare_exchange_strong(none, accessor);
}

/// Returns the back end of this kind, or null if the program was built without it.
inline Backend* find_backend(DeviceKind kind) {
  const BackendAccessor accessor = backend_slot(kind).load(std::memory_order_acquire);
  return accessor != nullptr ? &accessor() : nullptr;
}

inline constexpr const char* cuda_not_built =
    "this program was built without the CUDA back end; link lockstep::cuda, or compile with nvcc";

/// Returns the device's back end. Throws `DeviceError` if the program was built without it.
inline Backend& backend_of(Device device) {
  Backend* backend = find_backend(device.kind());
  if (backend == nullptr) {
    fail<DeviceError>(device, " is not available: ",
                      device.is_cuda() ? cuda_not_built
                                       : "no back end is linked; include <lockstep/lockstep.hpp>");
  }
  return *backend;
}

inline Queue& queue_of(Device device) { return backend_of(device).queue(device.index()); }

}  // namespace lockstep::detail
