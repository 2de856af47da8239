#pragma once

#include <cstdint>

#include "lockstep/sharding/rules.hpp"

// Where a shard's rows lie after a reshape, which sees sizes and not what they stand for.
namespace lockstep::detail {

/// The dimension of `to` that starts where `dim` of `from` does, or -1. Sizes of 1 can make several
/// do so; then it is the last one up to `dim` that has the same size, or else the first.
inline int dim_starting_with(const Shape& from, int dim, const Shape& to) {
  const std::int64_t outer = from.product(0, dim);
  int found = -1;
  for (int d = 0; d < to.dims(); ++d) {
    if (to.product(0, d) != outer) continue;
    if (found < 0 || (d <= dim && to[d] == from[dim])) found = d;
  }
  return found;
}

inline bool is_multiple(std::int64_t size, std::int64_t unit) {
  return unit == 0 ? size == 0 : size % unit == 0;
}

/// The dimension of `to` that holds the rows, or -1 if they do not stay apart and in order.
/// `inferred` is the dimension that was given as -1, if one was.
inline int rows_after_reshape(const Sharding& rows, Shape from, Shape to, int inferred) {
  const int dim = dim_starting_with(from, rows.dim, to);
  if (dim < 0) return -1;
  // An earlier -1 would swallow the rows of a larger shard, unless they are spelled out. In last
  // place they cannot be: to a shard of one row, {-1, x.size(1)} looks like the column {-1, 1}.
  const bool is_spelled_out = to[dim] == from[rows.dim] && dim + 1 < to.dims();
  if (inferred >= 0 && inferred < dim && !is_spelled_out) return -1;
  std::int64_t unit = sharded_replica()->batch.size;
  if (!rows.is_regular) {
    if (is_multiple(to[dim], from[rows.dim]) || !is_multiple(to[dim], unit)) unit = from[rows.dim];
    if (inferred == dim && !is_multiple(to[dim], unit)) return dim;
  }
  if (!is_multiple(to[dim], unit)) return -1;
  if (unit <= 1 || from[rows.dim] % unit != 0) return dim;
  // A shard of one row must come to the same answer, though its sizes tell it less.
  from[rows.dim] /= unit;
  to[dim] /= unit;
  return dim_starting_with(from, rows.dim, to) == dim ? dim : -1;
}

inline Sharding reshape_sharding(const char* operation, TensorSpec x, const Shape& shape,
                                 int inferred) {
  const Sharding sharding = rowwise_sharding(operation, x, true);
  if (sharding.kind != Sharding::shard) return sharding;
  const int dim = rows_after_reshape(sharding, x.shape(), shape, inferred);
  if (dim >= 0) return sharding.moved_to(dim);
  return sharding.mixed_by(
      operation,
      "keep the rows first, as in reshape(x, {x.size(0), -1}), and move them with "
      "transpose, squeeze or unsqueeze");
}

}  // namespace lockstep::detail
