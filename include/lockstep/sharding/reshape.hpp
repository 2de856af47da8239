#pragma once

#include <cstdint>

#include "lockstep/sharding/rules.hpp"

// Finds the sharded dimension after a reshape. Only the sizes are known, and every replica must
// reach the same answer from its own, even one whose shard has a single row.
namespace lockstep::detail {

/// Returns the dimension of `to` that has as many elements before it as `dim` has in `from`, or -1.
/// With sizes of 1 several may qualify. It then prefers the last one up to `dim` that has the same
/// size, and otherwise takes the first.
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

/// Returns the dimension of `to` that holds the rows, or -1 if they are interleaved or reordered.
/// `inferred` is the dimension that was given as -1, if one was.
inline int rows_after_reshape(const Sharding& rows, Shape from, Shape to, int inferred) {
  const int dim = dim_starting_with(from, rows.dim, to);
  if (dim < 0) return -1;
  // On a larger shard, a -1 before `dim` would absorb the rows, unless their number is given
  // explicitly. The last dimension never counts as explicit, because a shard of one row cannot
  // tell {-1, x.size(1)} from {-1, 1}.
  const bool is_spelled_out = to[dim] == from[rows.dim] && dim + 1 < to.dims();
  if (inferred >= 0 && inferred < dim && !is_spelled_out) return -1;
  // The new size must be a multiple of `unit`, or a sample would be split between two rows.
  std::int64_t unit = local_batch_size() * rows.stretches;
  if (!rows.is_regular) {
    if (is_multiple(to[dim], from[rows.dim]) || !is_multiple(to[dim], unit)) unit = from[rows.dim];
    if (inferred == dim && !is_multiple(to[dim], unit)) return dim;
  }
  if (!is_multiple(to[dim], unit)) return -1;
  if (unit <= 1 || from[rows.dim] % unit != 0) return dim;
  // Repeats the search with the sizes that a shard of one sample would have, so that all agree.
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
