#pragma once

#include <cuda_runtime.h>

#include <type_traits>
#include <utility>

#include "lockstep/backend/cuda/status.hpp"

namespace lockstep::detail::cuda {

/// The one owner of a vendor handle.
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
    // A failure here can be neither reported nor mended.
    [[maybe_unused]] const auto status = Destroy(handle_);
    if constexpr (std::is_same_v<decltype(status), const cudaError_t>) forget(status);
  }

  Handle get() const { return handle_; }
  /// Where the vendor's create call writes the handle.
  Handle* put() { return &handle_; }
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
