#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "lockstep/backend/cuda/allocator.hpp"

namespace lockstep::detail::cuda {

struct ReleaseScratch {
  DeviceAllocator* allocator = nullptr;
  std::size_t bytes = 0;

  void operator()(void* block) const { allocator->release(block, bytes, Use::scratch); }
};

/// Temporary device memory for work that is queued on the compute stream while this object lives.
/// It may be destroyed before that work has run, because the block's next owner uses the same
/// stream.
class Scratch {
 public:
  Scratch() = default;
  /// Throws `OutOfMemory` if there is no room.
  Scratch(DeviceAllocator& allocator, std::size_t bytes)
      : block_(bytes > 0 ? allocator.allocate(bytes, Use::scratch) : nullptr,
               ReleaseScratch{&allocator, bytes}) {}

  /// Returns nothing if there is no room.
  static std::optional<Scratch> try_allocate(DeviceAllocator& allocator, std::size_t bytes) {
    Scratch scratch;
    if (bytes == 0) return scratch;
    scratch.block_ =
        Block(allocator.try_allocate(bytes, Use::scratch), ReleaseScratch{&allocator, bytes});
    if (scratch.block_ == nullptr) return std::nullopt;
    return scratch;
  }

  template <class T = void>
  T* as() const {
    return static_cast<T*>(block_.get());
  }

 private:
  using Block = std::unique_ptr<void, ReleaseScratch>;
  Block block_;
};

}  // namespace lockstep::detail::cuda
