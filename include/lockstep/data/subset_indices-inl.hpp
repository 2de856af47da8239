#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/hash.hpp"
#include "lockstep/data/sample_order.hpp"
#include "lockstep/data/subset_indices.hpp"
#include "lockstep/replica/generator.hpp"

namespace lockstep::detail {

/// A slice or a split follows from a few numbers, so this many of its indices tell it from another.
inline constexpr std::int64_t most_hashed_indices = 4096;

/// Returns the sizes of `random_split`'s parts. As in PyTorch, numbers that sum to 1 are fractions:
/// each is rounded down, and the samples that are left go to the parts in turn.
inline std::vector<std::int64_t> split_sizes(std::int64_t samples,
                                             std::span<const SplitLength> lengths) {
  std::string listed;
  double sum = 0;
  for (const SplitLength length : lengths) {
    listed += concat(listed.empty() ? "" : ", ", all_digits(length.value));
    sum += length.value;
  }
  const auto require = [&](bool holds) {
    if (holds) return;
    fail("random_split: the lengths are {", listed, "}; give whole numbers that sum to the data ",
         "set's ", samples, " samples, or fractions that sum to 1, and none below 0");
  };
  // The margin admits fractions that were written as floats.
  const bool are_fractions = std::abs(sum - 1) < 1e-6;
  const auto all = static_cast<double>(samples);
  std::vector<std::int64_t> sizes;
  std::int64_t left = samples;
  for (const SplitLength length : lengths) {
    const double size = are_fractions ? std::floor(all * length.value) : length.value;
    require(length.value >= 0 && size <= static_cast<double>(left) && size == std::floor(size));
    left -= sizes.emplace_back(static_cast<std::int64_t>(size));
  }
  require(!sizes.empty() && (are_fractions || left == 0));
  const std::int64_t parts = std::ssize(sizes);
  for (std::int64_t i = 0; i < parts; ++i) sizes[i] += left / parts + (i < left % parts ? 1 : 0);
  return sizes;
}

LOCKSTEP_INLINE SubsetIndices::SubsetIndices(std::int64_t samples,
                                             std::vector<std::int64_t> indices)
    : count_(std::ssize(indices)) {
  for (std::int64_t& index : indices) {
    if (index < -samples || index >= samples) {
      fail("Subset: index ", index, " is out of range; the data set has ", samples, " samples");
    }
    if (index < 0) index += samples;
  }
  order_ = std::make_shared<const SampleOrder>(std::move(indices));
  set_fingerprint(samples, count_);
}

LOCKSTEP_INLINE SubsetIndices::SubsetIndices(std::int64_t samples, const indexing::Slice& slice)
    : order_(std::make_shared<const SampleOrder>()), step_(slice.step.value_or(1)) {
  if (step_ < 1) fail("Subset: the slice's step is ", step_, "; it must be at least 1");
  const auto within = [&](std::int64_t bound) {
    return bound < 0 ? std::max<std::int64_t>(bound + samples, 0) : std::min(bound, samples);
  };
  first_ = within(slice.start.value_or(0));
  const std::int64_t stop = within(slice.stop.value_or(samples));
  count_ = stop > first_ ? (stop - first_ - 1) / step_ + 1 : 0;
  set_fingerprint(samples, most_hashed_indices);
}

LOCKSTEP_INLINE SubsetIndices::SubsetIndices(std::int64_t samples,
                                             std::shared_ptr<const SampleOrder> order,
                                             std::int64_t first, std::int64_t count)
    : order_(std::move(order)), first_(first), count_(count) {
  set_fingerprint(samples, most_hashed_indices);
}

LOCKSTEP_INLINE std::vector<SubsetIndices> SubsetIndices::split(
    std::int64_t samples, std::span<const SplitLength> lengths, std::optional<std::uint64_t> seed) {
  const std::vector<std::int64_t> sizes = split_sizes(samples, lengths);
  if (!seed) {
    const RandomState state = take_draw();
    seed = philox(state.seed, 0, state.count).low;
  }
  // Tensors' draws count their streams up from 0, and a loader's down from the top.
  constexpr std::uint64_t stream = std::uint64_t{1} << 63U;
  const auto order = std::make_shared<SampleOrder>();
  order->shuffle(samples, *seed, stream);
  std::vector<SubsetIndices> parts;
  std::int64_t first = 0;
  for (const std::int64_t size : sizes) {
    parts.push_back(SubsetIndices(samples, order, first, size));
    first += size;
  }
  return parts;
}

LOCKSTEP_INLINE std::int64_t SubsetIndices::at(std::int64_t place) const {
  if (place < 0 || place >= count_) fail("Subset: there is no sample ", place, " among ", count_);
  return order_->at(first_ + place * step_);
}

LOCKSTEP_INLINE std::vector<std::int64_t> SubsetIndices::all() const {
  std::vector<std::int64_t> indices(static_cast<std::size_t>(count_));
  for (std::int64_t place = 0; place < count_; ++place) indices[place] = at(place);
  return indices;
}

LOCKSTEP_INLINE void SubsetIndices::set_fingerprint(std::int64_t samples, std::int64_t most) {
  fingerprint_ = hash_combine(samples, count_);
  const std::int64_t gap = count_ > most ? count_ / most : 1;
  for (std::int64_t place = 0; place < count_; place += gap) {
    fingerprint_ = hash_combine(fingerprint_, at(place));
  }
}

}  // namespace lockstep::detail
