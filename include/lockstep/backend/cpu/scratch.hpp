#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

#include "lockstep/backend/cpu/allocator.hpp"
#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/core/config.hpp"

namespace lockstep::detail::cpu {

/// Returns the allocator of the device whose kernel this thread is running. `CpuQueue` sets it for
/// the duration of each kernel.
LOCKSTEP_VISIBLE inline CachingAllocator*& scratch_source() {
  static thread_local constinit CachingAllocator* allocator = nullptr;
  return allocator;
}

/// A kernel's temporary array, which must be destroyed before the kernel returns. Its elements are
/// uninitialised unless a value is given.
template <class T>
class Scratch {
 public:
  explicit Scratch(Index count)
      : bytes_(static_cast<std::size_t>(std::min(count, most)) * sizeof(T)),
        data_(count > 0 ? static_cast<T*>(scratch_source()->allocate(bytes_, Use::scratch))
                        : nullptr) {}
  Scratch(Index count, T value) : Scratch(count) { std::fill_n(data_, count, value); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) scratch_source()->release(data_, bytes_, Use::scratch);
  }

  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  // Counts are clamped to this, so that their size in bytes cannot overflow. No machine has that
  // much memory, so such a request throws `OutOfMemory`.
  static constexpr Index most = std::numeric_limits<Index>::max() / Index{sizeof(T)};

  std::size_t bytes_;
  T* data_;
};

}  // namespace lockstep::detail::cpu
