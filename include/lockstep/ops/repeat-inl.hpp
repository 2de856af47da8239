#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/ops/indexing.hpp"
#include "lockstep/ops/repeat.hpp"
#include "lockstep/tensor/checks.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::detail {

/// Returns new memory in which each block of the dimensions from `block_dim` on comes `times` times
/// in a row. Dimension `dim` grows by that factor.
inline Var repeated_blocks(const char* operation, const Var& x, int dim, int block_dim,
                           std::int64_t times) {
  const Shape blocks{x.shape().product(0, block_dim), times,
                     x.shape().product(block_dim, x.dims())};
  checked_numel(operation, blocks);
  Shape shape = x.shape();
  shape[dim] = checked_numel(operation, {shape[dim], times});
  checked_numel(operation, shape);
  const Var repeated = expanded(reshaped(operation, x, {blocks[0], 1, blocks[2]}), blocks);
  return reshaped(operation, copy_with_strides(operation, repeated, row_major_strides(blocks)),
                  shape);
}

/// Copies of the rows are stretches, as after `cat`. A shared tensor that is given the shard's size
/// is marked as after `expand`.
inline Sharding repeat_sharding(const Var& x, const Shape& sizes, const Shape& repeats) {
  Sharding sharding = rowwise_sharding("repeat", x, true);
  for (int d = 0; tracks_sharding() && sharding.is_shared() && d < repeats.dims(); ++d) {
    add_host_value(sharding, "repeat", static_cast<double>(repeats[d]));
    sharding.is_expanded = sharding.is_expanded || (sizes[d] == 1 && is_row_count(repeats[d]));
  }
  if (sharding.kind != Sharding::shard) return sharding;
  sharding.dim += repeats.dims() - x.dims();
  const std::int64_t times = repeats[sharding.dim];
  if (times == 0 || times > INT32_MAX / sharding.stretches || (times > 1 && !sharding.is_regular)) {
    return sharding.mixed_by("repeat");
  }
  sharding.stretches *= static_cast<int>(times);
  return sharding;
}

LOCKSTEP_INLINE Var repeat(const Var& x, const Shape& repeats) {
  if (repeats.dims() < x.dims()) {
    fail<ShapeError>("repeat: the counts ", repeats, " are too few for shape ", x.shape(),
                     "; give one for each dimension, with 1 for those that stay");
  }
  checked_numel("repeat", repeats);
  Shape sizes = x.shape();
  while (sizes.dims() < repeats.dims()) sizes.insert(0, 1);
  const Sharding sharding = repeat_sharding(x, sizes, repeats);
  Var y;
  {
    const Composite composite("repeat");
    y = reshaped("repeat", repeats.numel() == 1 ? clone(x) : x, sizes);
    // Going outward leaves the longest copies for the largest tensors.
    for (int d = repeats.dims() - 1; d >= 0; --d) {
      if (repeats[d] != 1) y = repeated_blocks("repeat", y, d, d, repeats[d]);
    }
  }
  note_row_count(sharding, y.shape());
  return as_new_tensor(std::move(y), sharding);
}

inline void check_repeat_count(std::int64_t count) {
  if (count < 0)
    fail<ShapeError>("repeat_interleave: a count is ", count, "; none may be negative");
}

/// Repeats each slice by its own count. Rows stay rows, but samples then have different numbers.
inline Var repeated_by_counts(const Var& x, int dim, const Var& counts) {
  const char* operation = "repeat_interleave";
  check_same_device(operation, {{"input", x}, {"repeats", counts}});
  const std::int64_t size = x.shape()[dim];
  if (counts.dims() > 1 || (counts.numel() != 1 && counts.numel() != size)) {
    fail<ShapeError>(operation, ": the counts have shape ", counts.shape(), " for dimension ", dim,
                     " of ", x.shape(), "; give one count, or a vector of ", size,
                     note_on_shard(x, dim));
  }
  // The counts meet the slices as a factor that is broadcast along `dim` would.
  const View factor = with_trailing_ones(counts.array(), counts.dims() > 0 ? x.dims() - dim : 0);
  Sharding sharding = elementwise_sharding(operation, Linearity::quotient, x.shape(),
                                           {x, TensorSpec(factor, counts.sharding())});
  if (sharding.kind == Sharding::shard && sharding.dim == dim) {
    sharding.is_regular = sharding.is_inferred = false;
    if (sharding.stretches > 1) sharding = sharding.mixed_by(operation);
  }
  std::vector<std::int64_t> values(counts.numel());
  read_values(counts.array(), values.data());
  note_options(values);
  const auto count_at = [&](std::int64_t i) { return values[values.size() > 1 ? i : 0]; };
  std::int64_t total = 0;
  for (std::int64_t i = 0; i < size; ++i) {
    check_repeat_count(count_at(i));
    total = checked_numel(operation, total + checked_numel(operation, count_at(i)));
  }
  // Memory that a device refuses is an `OutOfMemory`, which a vector's would not be.
  const Array positions = empty_array(total, DType::int64, Device());
  auto* next = positions.as<std::int64_t>();
  for (std::int64_t i = 0; i < size; ++i) next = std::fill_n(next, count_at(i), i);
  return slices_at(operation, x, dim, Var(transferred(positions, x.device())), sharding);
}

LOCKSTEP_INLINE Var repeat_interleave(const Var& x, const Term& repeats,
                                      std::optional<std::int64_t> along) {
  const char* operation = "repeat_interleave";
  if (!along) return repeat_interleave(flatten(x), repeats, 0);
  const int dim = checked_dim(operation, *along, x.dims());
  if (repeats.tensor.defined()) return repeated_by_counts(x, dim, repeats.tensor);
  const auto times = repeats.number.as<std::int64_t>();
  check_repeat_count(times);
  Sharding sharding = rowwise_sharding(operation, x, true);
  add_host_value(sharding, operation, static_cast<double>(times));
  if (sharding.is_shared() && x.shape()[dim] == 1 && is_row_count(times))
    sharding.is_expanded = true;
  Var y;
  {
    const Composite composite(operation);
    y = repeated_blocks(operation, x, dim, dim + 1, times);
  }
  note_row_count(sharding, y.shape());
  return as_new_tensor(std::move(y), sharding);
}

}  // namespace lockstep::detail
