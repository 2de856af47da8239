#pragma once

#include <cstddef>
#include <utility>

#include "lockstep/backend/cuda/allocator.hpp"

namespace lockstep::detail::cuda {

/// Temporary device memory for work that is queued on the compute stream while this object lives.
/// It may be destroyed before that work has run, because the block's next owner uses the same
/// stream.
class Scratch {
 public:
  struct Block {
    void* start;
    std::size_t bytes;
  };

  Scratch() = default;
  /// Takes ownership of a block from `try_allocate`, which may be null.
  Scratch(DeviceAllocator& allocator, Block block) : allocator_(&allocator), block_(block) {}
  Scratch(DeviceAllocator& allocator, std::size_t bytes)
      : Scratch(allocator,
                Block{bytes > 0 ? allocator.allocate(bytes, Use::scratch) : nullptr, bytes}) {}
  Scratch(Scratch&& other) noexcept
      : allocator_(other.allocator_), block_(std::exchange(other.block_, Block{})) {}
  Scratch& operator=(Scratch&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(block_, other.block_);
    return *this;
  }
  ~Scratch() {
    if (block_.start != nullptr) allocator_->release(block_.start, block_.bytes, Use::scratch);
  }

  DeviceAllocator& allocator() const { return *allocator_; }

  template <class T = void>
  T* as() const {
    return static_cast<T*>(block_.start);
  }

 private:
  DeviceAllocator* allocator_ = nullptr;
  Block block_{};
};

}  // namespace lockstep::detail::cuda
