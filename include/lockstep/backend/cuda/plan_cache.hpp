#pragma once

#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <map>
#include <string_view>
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

/// Returns how many plans a cache holds. A convolution's takes about 64 kB of host memory. The
/// variable is read whenever a plan is added, which is slow in any case.
inline std::size_t most_plans() {
  const char* variable = std::getenv("LOCKSTEP_PLAN_CACHE");
  const std::string_view text = variable != nullptr ? variable : "1024";
  std::size_t count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count == 0) {
    fail<DeviceError>("cuda: LOCKSTEP_PLAN_CACHE is '", text,
                      "'; give a number of plans above 0, such as 1024");
  }
  return count;
}

/// Caches one GPU's cuDNN or cuBLASLt plans, since making a plan takes up to a thousand times as
/// long as launching it. A full cache drops the plans that were used longest ago. The caller holds
/// the lock that guards the cache, which is usually that of its `Launcher`.
template <class Key, class Plan>
class PlanCache {
 public:
  Plan* find(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    plans_.splice(plans_.begin(), plans_, found->second);
    return &found->second->second;
  }

  /// Stores a plan, in place of any with the same key. Pointers from `find` may become invalid.
  Plan& add(const Launcher& launcher, const Key& key, Plan plan) {
    // Queued work may already use the new plan, so it is stored before anything can throw and
    // destroy it.
    plans_.emplace_front(key, std::move(plan));
    const bool replaces = !places_.insert_or_assign(key, plans_.begin()).second;
    const std::size_t most = most_plans();
    if (replaces || plans_.size() > most) {
      // Queued work may still need a plan that is about to be destroyed. A quarter of the cache
      // goes at once, so that this wait is rare.
      wait_for(launcher.gpu().compute.record());
      shrink_to(plans_.size() > most ? most - most / 4 : most);
    }
    return plans_.front().second;
  }

 private:
  using Plans = std::list<std::pair<Key, Plan>>;

  /// Destroys the plans that have been replaced, and all others but the latest `count`.
  void shrink_to(std::size_t count) {
    std::size_t kept = 0;
    for (auto plan = plans_.begin(); plan != plans_.end();) {
      const auto place = places_.find(plan->first);
      const bool is_current = place != places_.end() && place->second == plan;
      if (is_current && kept++ < count) {
        ++plan;
        continue;
      }
      if (is_current) places_.erase(place);
      plan = plans_.erase(plan);
    }
  }

  Plans plans_;  ///< The one that was used last comes first.
  std::map<Key, typename Plans::iterator> places_;
};

}  // namespace lockstep::detail::cuda
