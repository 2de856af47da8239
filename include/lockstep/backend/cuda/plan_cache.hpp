#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/cuda/wait.hpp"

namespace lockstep::detail::cuda {

/// Returns the alignment in bytes of `data` plus any multiple of `stride_bytes`. It is part of a
/// plan's key and is capped at 16, because no kernel gains from more and each further value would
/// need another plan.
inline Index alignment_of(const void* data, std::size_t stride_bytes = 0) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(data) | stride_bytes | 16U;
  return Index{1} << std::countr_zero(bits);
}

/// Caches one GPU's cuDNN or cuBLASLt plans, since making a plan takes up to a thousand times as
/// long as launching it. The caller's `Launcher` holds the lock that guards the cache.
template <class Key, class Plan>
class PlanCache {
 public:
  Plan* find(const Key& key) {
    const auto found = plans_.find(key);
    return found != plans_.end() ? &found->second : nullptr;
  }

  /// Stores a plan, in place of any with the same key. Pointers from `find` may become invalid.
  Plan& add(const Launcher& launcher, const Key& key, Plan plan) {
    const bool is_full = plans_.size() == most_plans;
    // Queued work may still need a plan that is about to be destroyed.
    if (is_full || plans_.contains(key)) wait_for(launcher.gpu().compute.record());
    // The cache fills up only if shapes never repeat, so no plan in it is worth keeping.
    if (is_full) plans_.clear();
    plans_.erase(key);
    return plans_.emplace(key, std::move(plan)).first->second;
  }

 private:
  static constexpr std::size_t most_plans = 10'000;

  std::map<Key, Plan> plans_;
};

}  // namespace lockstep::detail::cuda
