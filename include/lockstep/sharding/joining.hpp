#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/sharding/rules.hpp"

// The rules for joining tensors along a dimension, and for slicing them apart again.
namespace lockstep::detail {

/// Tensors that are joined along their rows become stretches of the result. That needs the same
/// number of rows in each stretch, on every replica.
inline Sharding joined_rows_sharding(const char* operation, TensorSpecs parts, int dim,
                                     const Sharding& rows) {
  Sharding result = rows;
  result.stretches = 0;
  for (TensorSpec part : parts) {
    const Sharding& own = part.sharding();
    if (!has_rows_along(part, dim) || !own.is_regular ||
        part.shape()[dim] * parts[0].sharding().stretches !=
            parts[0].shape()[dim] * own.stretches) {
      return rows.mixed_by(operation);
    }
    result.stretches += own.stretches;
    result.is_inferred = result.is_inferred && own.is_inferred;
  }
  return result;
}

/// Whether the parts are the shard's samples, each once and in order.
inline bool are_all_samples(TensorSpecs parts) {
  int position = 0;
  int last_slice = -1;
  for (TensorSpec part : parts) {
    const Sharding& own = part.sharding();
    const bool is_next = own.position >= 0 ? own.position == position
                                           : own.position < std::exchange(last_slice, own.position);
    if (own.kind != Sharding::sample || !is_next) break;
    ++position;
  }
  return position == std::ssize(parts) && position == local_batch_size();
}

/// The rule for joining `parts` along `dim` into a tensor of `shape`. With `is_stack`, each part is
/// known to have one index there.
inline Sharding joined_sharding(const char* operation, TensorSpecs parts, int dim,
                                const Shape& shape, bool is_stack) {
  if (!tracks_sharding()) return {};
  for (TensorSpec part : parts) {
    if (!has_rows_along(part, dim)) continue;
    return joined_rows_sharding(operation, parts, dim, part.sharding());
  }
  if (are_all_samples(parts)) {
    return {.kind = Sharding::shard, .dim = dim, .is_regular = is_stack, .is_inferred = true};
  }
  Sharding result = elementwise_sharding(operation, Linearity::sum, shape, parts);
  const bool has_several_samples =
      result.kind == Sharding::partial && std::ranges::any_of(parts, [](TensorSpec part) {
        return part.sharding().kind == Sharding::sample;
      });
  if (has_several_samples) {
    return Sharding{.is_inferred = true}.mixed_by(
        operation, "join one tensor for each sample, in order, or mark the rows with along(d, t)");
  }
  return result;
}

/// Whether a slice of a dimension of `size` is where this replica's rows would be, if that
/// dimension held the whole batch.
inline bool is_own_range(std::int64_t size, std::int64_t start, std::int64_t length) {
  const LocalBatch& batch = sharded_replica()->batch;
  if (batch.size == batch.whole || size % batch.whole != 0) return false;
  const std::int64_t per_sample = size / batch.whole;
  return start == batch.offset * per_sample && length == batch.size * per_sample;
}

/// The rule for taking `length` indices from `start` along `dim`. A slice of the rows depends on
/// the split, with two exceptions. A slice of whole stretches is still a shard. If the rows were
/// put together from samples, a slice that may be one sample's rows counts as that sample.
inline Sharding sliced_sharding(const char* operation, TensorSpec x, int dim, std::int64_t start,
                                std::int64_t length) {
  Sharding sharding = kept_sharding(x);
  const std::int64_t size = x.shape()[dim];
  if (sharding.is_shared() && tracks_sharding()) {
    add_host_value(sharding, operation, static_cast<double>(start));
    add_host_value(sharding, operation, static_cast<double>(length));
    // A loop may take a different slice for each of this replica's samples. The sum of those slices
    // is this replica's term, and must not be taken for a value of the whole batch.
    sharding.is_whole_batch = false;
    if (is_own_range(size, start, length)) {
      sharding.cure = "take this replica's rows of a whole-batch tensor with own_rows(t, dim)";
    }
  }
  if (sharding.kind != Sharding::shard || sharding.dim != dim) return sharding;
  const std::int64_t stretch = size / sharding.stretches;
  if (sharding.stretches > 1 && size == 0) {
    sharding.stretches = 1;
    return sharding;
  }
  if (sharding.stretches > 1 && length > 0 && start % stretch == 0 && length % stretch == 0) {
    sharding.stretches = static_cast<int>(length / stretch);
    return sharding;
  }
  if (!sharding.is_inferred) return sharding.mixed_by(operation);
  const std::int64_t samples = local_batch_size();
  if (!sharding.is_regular) {
    return {.kind = Sharding::sample, .position = static_cast<int>(-2 - start), .cause = operation};
  }
  if (length == 0 || length * samples != size || start % length != 0) {
    return sharding.mixed_by(operation);
  }
  const auto position = static_cast<int>(start / length);
  note_sliced_sample(position);
  return {.kind = Sharding::sample, .position = position, .cause = operation};
}

/// The rule for `chunk` along rows that have several stretches. It goes by their number, since on a
/// small shard a wrong number of parts can end at the stretches' bounds too.
inline Sharding chunked_sharding(Sharding rows, std::int64_t chunks) {
  if (rows.stretches % chunks != 0) return rows.mixed_by("chunk");
  rows.stretches /= static_cast<int>(chunks);
  return rows;
}

/// The rule for `select`, which removes the dimension, and so cannot leave a stretch of rows.
inline Sharding selected_sharding(TensorSpec x, int dim, std::int64_t index) {
  const Sharding sharding = sliced_sharding("select", x, dim, index, 1);
  if (sharding.kind != Sharding::shard || sharding.dim < dim) return sharding;
  return sharding.dim == dim ? sharding.mixed_by("select") : sharding.moved_to(sharding.dim - 1);
}

}  // namespace lockstep::detail
