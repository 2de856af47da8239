#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/tensor/tensor_index.hpp"

namespace lockstep::detail {

class SampleOrder;

/// One entry of `random_split`'s list, which may mix types of numbers.
struct SplitLength {
  template <class Number>
    requires std::integral<Number> || std::floating_point<Number>
  SplitLength(Number number) : value(static_cast<double>(number)) {}

  double value;
};

/// The indices of a `Subset` in a data set of `samples` samples. Copies share their memory.
class SubsetIndices {
 public:
  SubsetIndices(std::int64_t samples, std::vector<std::int64_t> indices);
  SubsetIndices(std::int64_t samples, const indexing::Slice& slice);

  /// Returns the parts of `random_split`.
  static std::vector<SubsetIndices> split(std::int64_t samples,
                                          std::span<const SplitLength> lengths,
                                          std::optional<std::uint64_t> seed);

  std::int64_t size() const { return count_; }
  /// Throws unless there is such a place.
  std::int64_t at(std::int64_t place) const;
  std::vector<std::int64_t> all() const;
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  SubsetIndices(std::int64_t samples, std::shared_ptr<const SampleOrder> order, std::int64_t first,
                std::int64_t count);

  /// Hashes the size and the indices, or at most about `most` of them that are evenly spaced.
  void set_fingerprint(std::int64_t samples, std::int64_t most);

  /// The indices are `count_` places of `order_`, from `first_` on and `step_` apart.
  std::shared_ptr<const SampleOrder> order_;
  std::int64_t first_ = 0;
  std::int64_t step_ = 1;
  std::int64_t count_ = 0;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/subset_indices-inl.hpp"
#endif
