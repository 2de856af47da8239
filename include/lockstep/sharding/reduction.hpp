#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/sharding/rules.hpp"

namespace lockstep::detail {

/// The dimensions that a reduction runs over, and whether they stay, with size 1.
class ReducedDims {
 public:
  /// `list` may count from the end. As in PyTorch, a scalar accepts dimension 0.
  ReducedDims(const char* operation, TensorSpec x, const Shape& list, bool keepdim)
      : keepdim_(keepdim) {
    for (const std::int64_t entry : list) {
      const int dim = checked_dim(public_name(operation), entry, std::max(x.dims(), 1));
      if (has(dim)) {
        fail<ShapeError>(public_name(operation), ": dimension ", dim, " appears twice in ", list,
                         "; list each once");
      }
      add(dim);
    }
  }
  static ReducedDims none() { return {0, false}; }
  static ReducedDims all(bool keepdim = false) { return {~0U, keepdim}; }
  static ReducedDims only(int dim, bool keepdim) { return {1U << dim, keepdim}; }
  /// As in PyTorch, an empty list stands for all.
  static ReducedDims listed_or_all(const char* operation, TensorSpec x, const Shape& list,
                                   bool keepdim) {
    return list.empty() ? all(keepdim) : ReducedDims(operation, x, list, keepdim);
  }

  void add(int dim) { mask_ |= 1U << dim; }
  bool has(int dim) const { return (mask_ >> dim & 1U) != 0; }
  ReducedDims kept() const { return {mask_, true}; }

  /// Returns how many input elements are reduced to each element of the result.
  std::int64_t count(const Shape& shape) const {
    std::int64_t product = 1;
    for (int d = 0; d < shape.dims(); ++d) product *= has(d) ? shape[d] : 1;
    return product;
  }
  Shape result(const Shape& shape) const {
    Shape sizes;
    for (int d = 0; d < shape.dims(); ++d) {
      if (!has(d) || keepdim_) sizes.push_back(has(d) ? 1 : shape[d]);
    }
    return sizes;
  }
  /// Returns the result's index of a dimension that is not reduced.
  int place_of(int dim) const {
    int place = dim;
    for (int d = 0; d < dim && !keepdim_; ++d) place -= has(d) ? 1 : 0;
    return place;
  }

 private:
  ReducedDims(unsigned mask, bool keepdim) : mask_(mask), keepdim_(keepdim) {}

  unsigned mask_ = 0;
  bool keepdim_;
};

/// The rule for any reduction but a sum. Over the sharded dimension it gives a mixed tensor.
inline Sharding reduction_sharding(const char* operation, TensorSpec x, ReducedDims dims,
                                   bool is_linear) {
  Sharding sharding = rowwise_sharding(operation, x, is_linear);
  for (int d = 0; sharding.is_expanded && d < x.dims(); ++d) {
    if (dims.has(d)) note_reduced_dim(sharding, x, d);
  }
  if (sharding.kind != Sharding::shard) return sharding;
  return dims.has(sharding.dim) ? sharding.mixed_by(operation)
                                : sharding.moved_to(dims.place_of(sharding.dim));
}

inline Sharding partial_sum_of(const char* operation, const Sharding& rows) {
  return {.kind = Sharding::partial,
          .dim = rows.dim,
          .is_inferred = rows.is_inferred,
          .cause = operation};
}

/// A sum over the sharded dimension is partial, so an all-reduce can still complete it.
inline Sharding sum_sharding(const char* operation, TensorSpec x, ReducedDims dims) {
  const bool sums_rows =
      tracks_sharding() && x.sharding().kind == Sharding::shard && dims.has(x.sharding().dim);
  return sums_rows ? partial_sum_of(operation, x.sharding())
                   : reduction_sharding(operation, x, dims, true);
}

}  // namespace lockstep::detail
