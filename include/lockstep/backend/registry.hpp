#pragma once

#include <atomic>

#include "lockstep/backend/backend.hpp"
#include "lockstep/core/config.hpp"
#include "lockstep/core/device.hpp"

namespace lockstep::detail {

/// Returns the one instance of a back end, making it on the first call.
using BackendAccessor = Backend& (*)();

LOCKSTEP_VISIBLE inline std::atomic<BackendAccessor>& backend_slot(DeviceKind kind) {
  static constinit std::atomic<BackendAccessor> slots[2]{};
  return slots[static_cast<int>(kind)];
}

/// The first registration of a kind stands, so every part of a program uses the same instance.
inline void register_backend(DeviceKind kind, BackendAccessor accessor) {
  BackendAccessor none = nullptr;
  backend_slot(kind).compare_exchange_strong(none, accessor);
}

/// Null if the program was built without it.
inline Backend* find_backend(DeviceKind kind) {
  const BackendAccessor accessor = backend_slot(kind).load(std::memory_order_acquire);
  return accessor != nullptr ? &accessor() : nullptr;
}

inline constexpr const char* cuda_not_built =
    "this program was built without the CUDA back end; link lockstep::cuda, or compile with nvcc";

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
