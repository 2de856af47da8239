#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "lockstep/core/philox.hpp"
#include "lockstep/replica/generator.hpp"

namespace lockstep::detail {

/// The seed of a loader that was given none. A loader that is made anew for each epoch must not
/// repeat the one before it, and loaders that exist together must agree, as those of inputs and of
/// their labels do.
///
/// So the generator numbers the seeds. Number 0 is that of `manual_seed`. A new loader has the
/// first number that no loader has used, and uses it with its first batch that depends on chance.
/// The count is part of the random state, so `manual_seed` restarts it and a checkpoint keeps it.
///
/// A loader that is made while another of as many samples is in use takes that one's seed instead.
/// It gives that up if the other is destroyed before its own first loop, as happens in
/// `loader = Loader(...)`. It uses up its own number either way, so that the numbers of later
/// loaders do not depend on which ones are alive, which a checkpoint does not record.
class DefaultSeed {
 public:
  /// What a new loader may take. The processes of a group exchange these.
  struct Choices {
    std::uint64_t own = 0;
    std::uint64_t shared = 0;
    std::uint64_t can_share = 0;
  };

  DefaultSeed(std::int64_t samples, int processes)
      : generator_(Generators::current()), samples_(samples), processes_(processes) {
    const std::lock_guard lock(generator_->mutex);
    number_ = generator_->loaders;
    // Neither tensors' draws nor an `EpochPlan` use this stream.
    constexpr std::uint64_t stream = ~std::uint64_t{3};
    own_ = number_ == 0 ? generator_->seed : philox(generator_->seed, number_, stream).low;
    shared_ = find_in_use();
  }
  DefaultSeed(const DefaultSeed&) = delete;
  DefaultSeed& operator=(const DefaultSeed&) = delete;
  ~DefaultSeed() {
    if (is_used_ && shared_ != nullptr) shared_->is_spent = true;
  }

  /// Returns the next default seed if its value is `seed`, and otherwise null.
  static std::shared_ptr<DefaultSeed> if_next(std::uint64_t seed, std::int64_t samples,
                                              int processes) {
    auto next = std::make_shared<DefaultSeed>(samples, processes);
    next->shared_ = nullptr;
    return next->own_ == seed ? next : nullptr;
  }

  Choices choices() const {
    return {own_, shared_ != nullptr ? shared_->seed : own_, shared_ != nullptr ? 1U : 0U};
  }

  /// Takes the first process's choices. A seed is shared only if every process has it in use.
  void agree_with(const std::vector<Choices>& all) {
    own_ = all.front().own;
    const auto can_share = [&](const Choices& theirs) {
      return theirs.can_share != 0 && theirs.shared == all.front().shared;
    };
    if (!std::ranges::all_of(all, can_share)) shared_ = nullptr;
  }

  std::uint64_t value() const { return is_sharing() ? shared_->seed : own_; }

  /// Call when a loop starts. The value does not change after that.
  void settle() {
    if (!is_sharing()) shared_ = nullptr;
    is_settled_ = true;
  }

  /// Call when the loop receives a batch that is shuffled, or for which numbers were drawn.
  void use() {
    const std::lock_guard lock(generator_->mutex);
    if (is_used_) return;
    is_used_ = true;
    const bool is_first = generator_->loaders == number_;
    if (is_first) ++generator_->loaders;
    if (shared_ != nullptr) return;
    if (const auto other = find_in_use(); other != nullptr && other->seed == own_) {
      shared_ = other;
    } else if (is_first) {
      shared_ = std::make_shared<SeedInUse>(own_, samples_, processes_);
      std::erase_if(generator_->seeds_in_use, [](auto& seed) { return seed->is_spent.load(); });
      generator_->seeds_in_use.push_back(shared_);
    }
  }

 private:
  bool is_sharing() const { return shared_ != nullptr && (is_settled_ || !shared_->is_spent); }

  /// The caller holds the generator's mutex.
  std::shared_ptr<SeedInUse> find_in_use() const {
    for (const std::shared_ptr<SeedInUse>& seed : generator_->seeds_in_use) {
      if (!seed->is_spent && seed->samples == samples_ && seed->processes == processes_)
        return seed;
    }
    return nullptr;
  }

  std::shared_ptr<Generator> generator_;
  std::int64_t samples_;
  int processes_;
  std::uint64_t number_ = 0;
  std::uint64_t own_ = 0;
  std::shared_ptr<SeedInUse> shared_;
  bool is_settled_ = false;
  bool is_used_ = false;
};

}  // namespace lockstep::detail
