#pragma once

#include <cstddef>
#include <utility>

#include "lockstep/backend/cuda/allocator.hpp"

namespace lockstep::detail::cuda {

/// Device memory for the work that is queued on the compute stream while this lives.
class Scratch {
 public:
  Scratch() = default;
  /// Takes over a block from `try_allocate`.
  Scratch(DeviceAllocator& allocator, void* block) : allocator_(&allocator), block_(block) {}
  Scratch(DeviceAllocator& allocator, std::size_t bytes)
      : Scratch(allocator, bytes > 0 ? allocator.allocate(bytes, Use::scratch) : nullptr) {}
  Scratch(Scratch&& other) noexcept
      : allocator_(other.allocator_), block_(std::exchange(other.block_, nullptr)) {}
  Scratch& operator=(Scratch&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(block_, other.block_);
    return *this;
  }
  ~Scratch() {
    if (block_ != nullptr) allocator_->release(block_, 0, Use::scratch);
  }

  DeviceAllocator& allocator() const { return *allocator_; }

  template <class T = void>
  T* as() const {
    return static_cast<T*>(block_);
  }

 private:
  DeviceAllocator* allocator_ = nullptr;
  void* block_ = nullptr;
};

}  // namespace lockstep::detail::cuda
