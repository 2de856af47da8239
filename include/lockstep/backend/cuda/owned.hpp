#pragma once

#include <cuda_runtime.h>

#include <type_traits>
#include <utility>

#include "lockstep/backend/cuda/status.hpp"

namespace lockstep::detail::cuda {

/// The move-only owner of a handle from CUDA or one of its libraries. It does not switch devices,
/// so whoever destroys it must have made the right one current, if `Destroy` needs that.
template <class Handle, auto Destroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ == nullptr) return;
    // A destructor cannot report a failure, so the status is dropped.
    [[maybe_unused]] const auto status = Destroy(handle_);
    if constexpr (std::is_same_v<decltype(status), const cudaError_t>) forget(status);
  }

  Handle get() const { return handle_; }
  /// Returns the address that the create call writes the handle to. The owner must be empty.
  Handle* put() { return &handle_; }
  /// Leaks the handle. This is for when CUDA must not be called: after a fork or a hang, or at
  /// exit.
  void abandon() { handle_ = nullptr; }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  Handle handle_ = nullptr;
};

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = Owned<void*, cudaFree>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

}  // namespace lockstep::detail::cuda
