#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/config.hpp"

// Counts what a device's memory is used for, so that `memory_summary` and `OutOfMemory` only have
// to read a few numbers. A block gets its purpose from the code that gives it a role, and takes its
// bytes out of the count when it is freed. Most blocks never get one, and touch no counter.
namespace lockstep::detail {

enum class Purpose : std::uint8_t {
  other,
  activation,  ///< A graph has saved the block, and it has no other purpose.
  /// The same, where `recompute` keeps the block or it was saved in a recomputed function.
  recomputed_activation,
  weight,  ///< A parameter or buffer.
  gradient,
  state,             ///< An optimizer's state, with master weights.
  sharded_state,     ///< The same, where each device holds its share.
  replicated_state,  ///< The same, where several replicas hold copies that they could share out.
};

/// The bytes of one device's live blocks, by purpose. Any thread may read them without a lock.
struct Holdings {
  /// The second index says whether the blocks hold reals that a 16-bit type would shrink. A count
  /// may be negative for a moment, while two threads change one block.
  std::atomic<std::int64_t> bytes[static_cast<int>(Purpose::replicated_state) + 1][2]{};
  /// How many times smaller this device's state is as `sharded_state` than as `replicated_state`.
  std::atomic<int> sharding_ratio{1};
};

/// The purpose of the blocks that this thread allocates. Set it with `Scoped`. An allocation that
/// fails is then explained by it too.
LOCKSTEP_VISIBLE inline Purpose& allocation_purpose() {
  static thread_local constinit Purpose purpose = Purpose::other;
  return purpose;
}

/// Keeps one block's bytes in the right count of its device. Any thread may call it.
class BlockAccount {
 public:
  /// Counts nothing, as for memory that no device's allocator gave.
  BlockAccount() = default;
  /// `holdings` may be null.
  BlockAccount(Holdings* holdings, std::size_t bytes, bool is_wide_real)
      : holdings_(holdings), bytes_(static_cast<std::int64_t>(bytes)), is_wide_real_(is_wide_real) {
    set_purpose(allocation_purpose());
  }
  BlockAccount(const BlockAccount&) = delete;
  BlockAccount& operator=(const BlockAccount&) = delete;
  ~BlockAccount() { recount(state_.load(std::memory_order_relaxed), 0); }

  /// Returns what `set_purpose` was last given.
  Purpose purpose() const {
    return static_cast<Purpose>(state_.load(std::memory_order_relaxed) % one_save);
  }
  void set_purpose(Purpose purpose) {
    std::int64_t before = state_.load(std::memory_order_relaxed);
    std::int64_t after = 0;
    do {
      after = before - before % one_save + static_cast<int>(purpose);
      if (after == before) return;
    } while (!state_.compare_exchange_weak(before, after, std::memory_order_relaxed));
    recount(before, after);
  }

  /// Changes the number of times that graphs have saved the block, with or without `recompute`.
  void add_saves(int count, bool is_recomputed) {
    const std::int64_t change = count * (is_recomputed ? one_recomputed_save : one_save);
    const std::int64_t before = state_.fetch_add(change, std::memory_order_relaxed);
    recount(before, before + change);
  }

 private:
  /// The state has the purpose in the bits below this value, and the two numbers of saves above.
  static constexpr std::int64_t one_save = 8;
  static constexpr std::int64_t one_recomputed_save = one_save << 30U;

  static int counted_as(std::int64_t state) {
    if (state == 0 || state % one_save != 0) return static_cast<int>(state % one_save);
    return static_cast<int>(state < one_recomputed_save ? Purpose::activation
                                                        : Purpose::recomputed_activation);
  }

  void recount(std::int64_t before, std::int64_t after) {
    const int from = counted_as(before);
    const int to = counted_as(after);
    if (from == to || holdings_ == nullptr) return;
    const int width = is_wide_real_ ? 1 : 0;
    if (from != 0) holdings_->bytes[from][width].fetch_sub(bytes_, std::memory_order_relaxed);
    if (to != 0) holdings_->bytes[to][width].fetch_add(bytes_, std::memory_order_relaxed);
  }

  Holdings* holdings_ = nullptr;
  std::int64_t bytes_ = 0;
  bool is_wide_real_ = false;
  std::atomic<std::int64_t> state_{0};
};

}  // namespace lockstep::detail
