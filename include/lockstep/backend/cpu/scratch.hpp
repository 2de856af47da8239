#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

#include "lockstep/backend/cpu/allocator.hpp"
#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/core/config.hpp"

namespace lockstep::detail::cpu {

/// The kernels' working memory, which counts towards no device's statistics.
LOCKSTEP_VISIBLE inline CachingAllocator& scratch_allocator() {
  static auto* const allocator = new CachingAllocator("the CPU's working memory");
  return *allocator;
}

/// Elements for the length of one call; uninitialised, unless a value is given.
template <class T>
class Scratch {
 public:
  explicit Scratch(Index count)
      : bytes_(static_cast<std::size_t>(std::min(count, most)) * sizeof(T)),
        data_(count > 0 ? static_cast<T*>(scratch_allocator().allocate(bytes_)) : nullptr) {}
  Scratch(Index count, T value) : Scratch(count) { std::fill_n(data_, count, value); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) scratch_allocator().release(data_, bytes_);
  }

  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  // More than any machine has, so a count whose bytes would overflow is refused like any other.
  static constexpr Index most = std::numeric_limits<Index>::max() / Index{sizeof(T)};

  std::size_t bytes_;
  T* data_;
};

}  // namespace lockstep::detail::cpu
