#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "lockstep/core/hash.hpp"
#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/joining.hpp"
#include "lockstep/ops/reordering.hpp"

namespace lockstep::detail {

using Reordering = std::function<Var(const Var&)>;

/// Applies `reorder` to the whole batch, and returns the rows that lie where this replica's lay. So
/// the result has the sharding of `x`, even if samples have different numbers of rows.
inline Var reordered_in_batch(const char* operation, const Var& x, const Sharding& rows,
                              const Reordering& reorder) {
  std::vector<Var> stretches = chunk(x, rows.stretches, rows.dim);
  const std::int64_t length = stretches.front().shape()[rows.dim];
  const RowSpan span = row_span(operation, rows, length);
  for (Var& stretch : stretches) stretch = all_gather(operation, stretch, rows.dim);
  const Var batch = reorder(rows.stretches > 1 ? cat(stretches, rows.dim) : stretches.front());
  for (int i = 0; i < rows.stretches; ++i) {
    stretches[i] = sliced(operation, batch, rows.dim, i * span.whole + span.offset, length);
  }
  // Even one stretch is copied, which frees the rest of the batch.
  return cat(stretches, rows.dim);
}

/// Throws unless all replicas gave the same shifts. One that has no samples counts as 0.
inline void check_same_shifts(const char* operation, const Shape& shifts) {
  std::uint64_t hash = 0;
  for (const std::int64_t shift : shifts) hash = hash_combine(hash, shift);
  const auto own = static_cast<std::int64_t>(hash | 1U);
  for (const std::int64_t theirs : all_gather_numbers(operation, own)) {
    if (theirs == 0 || theirs == own) continue;
    fail(operation, ": this replica shifts the batch by ", shifts, " and another by something ",
         "else; compute the shift from batch_size() and not x.size(0), or pass it as an argument");
  }
}

/// Runs an operation that moves elements along `dims`, in a way that `shifts` may determine.
inline Var reordered(const char* operation, const Var& x, ReducedDims dims, const Shape& shifts,
                     const Reordering& reorder) {
  Sharding sharding = rowwise_sharding(operation, x, true);
  for (const std::int64_t shift : shifts) {
    add_host_value(sharding, operation, static_cast<double>(shift));
  }
  for (int d = 0; d < x.dims(); ++d) {
    if (dims.has(d)) note_reduced_dim(sharding, x, d);
  }
  const bool needs_batch =
      sharding.kind == Sharding::shard && dims.has(sharding.dim) && needs_collective(sharding);
  if (needs_batch && !shifts.empty()) check_same_shifts(operation, shifts);
  const Composite composite(operation);
  return as_new_tensor(
      needs_batch ? reordered_in_batch(operation, x, sharding, reorder) : reorder(x), sharding);
}

inline Var flipped_along(const Var& x, ReducedDims dims) {
  View backward = x.array();
  for (int d = 0; d < x.dims(); ++d) {
    if (dims.has(d)) backward = reversed_view(backward, d);
    note_options(dims.has(d));
  }
  Var y(empty_array_like(x.array(), x.dtype()));
  y.array().queue().copy(y.array(), backward);
  record("flip", y, {x}, {},
         [dims](BackwardContext& b) { b.set(0, flipped_along(b.grad(), dims)); });
  return y;
}

LOCKSTEP_INLINE Var flip(const Var& x, const Shape& list) {
  const ReducedDims dims("flip", x, list, false);
  return reordered("flip", x, dims, {}, [&](const Var& all) { return flipped_along(all, dims); });
}

inline Var rolled_along(const Var& x, int dim, std::int64_t shift) {
  const std::int64_t size = x.shape()[dim];
  const std::int64_t wrapped = math::floored_remainder<false>(shift, size);
  const std::int64_t rest = size - wrapped;
  Var y(empty_array_like(x.array(), x.dtype()));
  Queue& queue = y.array().queue();
  queue.copy(narrowed(y.array(), dim, 0, wrapped), narrowed(x.array(), dim, rest, wrapped));
  queue.copy(narrowed(y.array(), dim, wrapped, rest), narrowed(x.array(), dim, 0, rest));
  note_options(dim, wrapped);
  record("roll", y, {x}, {},
         [dim, rest](BackwardContext& b) { b.set(0, rolled_along(b.grad(), dim, rest)); });
  return y;
}

LOCKSTEP_INLINE Var roll(const Var& x, const Shape& shifts, const Shape& list) {
  if (shifts.dims() != std::max(list.dims(), 1)) {
    fail<ShapeError>("roll: the shifts are ", shifts, " and the dimensions ", list,
                     "; give a shift for each dimension, or one shift and no dimension");
  }
  ReducedDims dims = list.empty() ? ReducedDims::all() : ReducedDims::none();
  Shape order = list;
  for (std::int64_t& dim : order) {
    dim = checked_dim("roll", dim, x.dims());
    dims.add(static_cast<int>(dim));
  }
  return reordered("roll", x, dims, shifts, [&](Var y) {
    if (order.empty()) return reshaped("roll", rolled_along(flatten(y), 0, shifts[0]), y.shape());
    for (int i = 0; i < order.dims(); ++i)
      y = rolled_along(y, static_cast<int>(order[i]), shifts[i]);
    return y;
  });
}

}  // namespace lockstep::detail
