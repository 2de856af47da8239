#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "lockstep/core/hash.hpp"
#include "lockstep/replica/replay.hpp"
#include "lockstep/sharding/errors.hpp"
#include "lockstep/sharding/shared.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool is_row_count(std::int64_t size) {
  const Replica* replica = sharded_replica();
  return replica != nullptr &&
         (size == replica->batch.size || std::ranges::count(replica->row_counts, size) > 0);
}

LOCKSTEP_INLINE void note_row_count(const Sharding& sharding, const Shape& shape) {
  if (sharding.kind != Sharding::shard || !tracks_sharding()) return;
  const std::int64_t rows = shape[sharding.dim];
  if (!is_row_count(rows)) sharded_replica()->row_counts.push_back(rows);
}

LOCKSTEP_INLINE Sharding constant_sharding(const char* operation, std::uint64_t hash,
                                           bool is_zero) {
  if (!tracks_sharding()) return {};
  return {.kind = Sharding::constant, .is_zero = is_zero, .hash = hash, .cause = operation};
}

LOCKSTEP_INLINE Sharding filled_sharding(const char* operation, const Shape& shape,
                                         std::span<const Scalar> numbers, bool is_zero) {
  for (const Scalar number : numbers) note_number(number.as<double>());
  if (!tracks_sharding()) return {};
  Sharding sharding = constant_sharding(operation, 0, is_zero);
  for (const Scalar number : numbers) add_host_value(sharding, operation, number.as<double>());
  for (const std::int64_t size : shape) {
    sharding.hash = hash_combine(sharding.hash, size);
    sharding.is_expanded = sharding.is_expanded || is_row_count(size);
  }
  return sharding;
}

LOCKSTEP_INLINE void add_host_value(Sharding& result, const char* operation, double value) {
  note_number(value);
  if (!result.is_shared() || !tracks_sharding()) return;
  result.hash = hash_combine(result.hash, std::bit_cast<std::uint64_t>(value));
  if (*result.cause == '\0') result.cause = operation;
}

LOCKSTEP_INLINE void note_reduced_dim(Sharding& result, TensorSpec x, int dim) {
  if (!result.is_expanded || result.is_zero || dim >= x.dims()) return;
  // Which dimension was expanded is not tracked. It is one that has the shard's size, or any if a
  // reshape has merged that one with another.
  if (!is_row_count(x.shape()[dim]) && std::ranges::any_of(x.shape(), is_row_count)) return;
  result.doubt = reduced_rows_doubt;
}

LOCKSTEP_INLINE void expect_equal(const char* operation, const Sharding& sharding,
                                  Expectation expectation) {
  Replica* replica = sharded_replica();
  if (!sharding.is_shared() || replica == nullptr) return;
  if (sharding.doubt != nullptr) warn_of_operand(operation, sharding, sharding.doubt);
  if (sharding.hash == 0 || !replica->has_peers()) return;
  replica->shared_uses.push_back({expectation, operation, sharding.cause, sharding.hash});
}

LOCKSTEP_INLINE void warn_if_expanded(const char* operation, const Sharding& sharding) {
  if (!sharding.is_expanded || sharding.doubt != nullptr) return;
  warn_of_operand(operation, sharding,
                  "has a dimension with this replica's number of samples, but does not count as "
                  "rows; if that dimension stands for them, make it with expand_as, ones_like or "
                  "along(d, t); if its size is fixed, write whole(t)");
}

LOCKSTEP_INLINE void expect_own_term(const char* operation, const Sharding& sharding) {
  Replica* replica = sharded_replica();
  if (replica == nullptr) return;
  if (sharding.has_shared_term) {
    warn_of_operand(operation, sharding,
                    "includes a term that may be the same on every replica, and is then counted "
                    "once for each; add that term after the sum over the replicas, or write "
                    "local(t) if every replica or sample is meant to add it");
  } else if (sharding.doubt != nullptr) {
    warn_of_operand(operation, sharding, sharding.doubt);
  } else if (sharding.kind == Sharding::sample && !sharding.is_total && replica->batch.whole > 1) {
    warn_of_operand(operation, sharding,
                    "may leave out other samples; add up a term for each sample "
                    "first, or write local(t) if that is meant");
  } else if (sharding.kind == Sharding::constant && !sharding.is_zero && replica->has_peers()) {
    replica->shared_uses.push_back({Expectation::own, operation, sharding.cause, sharding.hash});
  }
}

}  // namespace lockstep::detail
