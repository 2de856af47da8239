#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/hash.hpp"
#include "lockstep/core/philox.hpp"

namespace lockstep::detail {

/// The arithmetic of `WeightedRandomSampler`. Saved runs resume in these draws, so they must never
/// change. The object is constant, so threads share it.
class SampleWeights {
 public:
  SampleWeights(std::vector<double> weights, std::int64_t draws, bool replacement)
      : table_(std::move(weights)),
        draws_(draws),
        replacement_(replacement),
        fingerprint_(hash_combine(draws, replacement ? 1 : 0)) {
    check();
    // Dividing by the largest weight keeps the total finite.
    const double largest = *std::ranges::max_element(table_);
    double total = 0;
    for (double& weight : table_) {
      fingerprint_ = hash_combine(fingerprint_, std::bit_cast<std::uint64_t>(weight));
      total += weight / largest;
      if (replacement) weight = total;
    }
  }

  std::int64_t samples() const { return std::ssize(table_); }
  std::int64_t draws() const { return draws_; }
  bool has_replacement() const { return replacement_; }
  std::uint64_t fingerprint() const { return fingerprint_; }

  /// Returns the draw at `place` of an epoch with replacement. A sample of weight 0 has the total
  /// of the one before it, so the search never ends there.
  std::int64_t draw(std::uint64_t seed, std::uint64_t stream, std::int64_t place) const {
    const double point = uniform(philox(seed, place, stream).low) * table_.back();
    return std::ranges::upper_bound(table_, point) - table_.begin();
  }

  /// Returns all draws of an epoch without replacement. Each sample gets an exponential waiting
  /// time with its weight as the rate, and the earliest win (Efraimidis and Spirakis, 2006). The
  /// times are compared as logarithms, which no weight can overflow.
  std::vector<std::int64_t> draw_distinct(std::uint64_t seed, std::uint64_t stream) const {
    std::vector<std::pair<double, std::int64_t>> times;
    times.reserve(table_.size());
    for (std::int64_t i = 0; i < samples(); ++i) {
      if (table_[i] == 0) continue;
      const double wait = -std::log(uniform(philox(seed, i, stream).low));
      times.emplace_back(std::log(wait) - std::log(table_[i]), i);
    }
    std::nth_element(times.begin(), times.begin() + draws_, times.end());
    std::sort(times.begin(), times.begin() + draws_);
    std::vector<std::int64_t> drawn(static_cast<std::size_t>(draws_));
    for (std::size_t i = 0; i < drawn.size(); ++i) drawn[i] = times[i].second;
    return drawn;
  }

 private:
  /// Returns a number between 0 and 1, and neither of them.
  static double uniform(std::uint64_t bits) {
    return static_cast<double>(bits >> 11U | 1U) * 0x1p-53;
  }

  void check() const {
    constexpr const char* name = "WeightedRandomSampler: ";
    if (draws_ < 1) fail(name, "num_samples is ", draws_, "; it must be at least 1");
    std::int64_t positive = 0;
    for (std::size_t i = 0; i < table_.size(); ++i) {
      if (!std::isfinite(table_[i]) || table_[i] < 0) {
        fail(name, "weight ", i, " is ", table_[i], "; each must be finite and at least 0");
      }
      if (table_[i] > 0) ++positive;
    }
    if (positive == 0) {
      fail(name, "none of the ", samples(), " weights is above 0; give some sample a weight");
    }
    if (!replacement_ && draws_ > positive) {
      fail(name, "num_samples is ", draws_, ", but only ", positive, " weights are above 0; draw ",
           "fewer, or with replacement");
    }
  }

  /// The weights' running totals with replacement, and the weights themselves without it.
  std::vector<double> table_;
  std::int64_t draws_;
  bool replacement_;
  std::uint64_t fingerprint_;
};

}  // namespace lockstep::detail
