#pragma once

#include <cstdint>

#include "lockstep/sharding/rules.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void refuse_beside_rows(const char* operation, TensorSpec operand) {
  if (operand.sharding().kind == Sharding::sample) fail_split_dependent(operation, operand);
  refuse_split_dependent(operation, operand);
}

LOCKSTEP_INLINE void check_beside_rows(const char* operation, TensorSpec operand) {
  refuse_beside_rows(operation, operand);
  const Sharding& sharding = operand.sharding();
  expect_equal(operation, sharding);
  // A constant such as a mask or a table of positions often has a dimension of the local batch's
  // size by chance, so only a replicated tensor gets this warning.
  if (sharding.kind == Sharding::replicate) warn_if_expanded(operation, sharding);
}

LOCKSTEP_INLINE void check_broadcast_to_rows(const char* operation, TensorSpec operand, int dim,
                                             std::int64_t rows) {
  const Sharding& sharding = operand.sharding();
  const std::int64_t size = dim >= 0 ? operand.shape()[dim] : 1;
  if (sharding.kind == Sharding::shard) {
    if (size == rows || sharded_replica()->batch.whole == 1) return;
    fail<ShapeError>(operation, ": this shard's single row, in ", operand.shape(), ", would be ",
                     "broadcast to ", rows, " rows; both tensors must have the same rows");
  }
  const bool is_plain = sharding.kind == Sharding::replicate && !sharding.is_expanded;
  if (dim < 0 || size != rows || (size == 1 && is_plain)) {
    return check_beside_rows(operation, operand);
  }
  // The operand has an entry for each row, so it need not be the same on other replicas.
  refuse_beside_rows(operation, operand);
  if (sharding.doubt != nullptr) warn_of_operand(operation, sharding, sharding.doubt);
  if (is_plain && !is_repeated_along(operand, dim)) {
    fail<ShapeError>(operation, ": a tensor of shape ", operand.shape(), " is ",
                     describe_sharding(sharding), ", but its dimension ", dim,
                     " meets one that is split into rows; pass it as an argument, so that it is ",
                     "split too, take this replica's rows of a whole-batch tensor with ",
                     "own_rows(t, ", dim, "), or use expand_as(t, x) to give every row the same ",
                     "values");
  }
}

LOCKSTEP_INLINE Sharding elementwise_sharding(const char* operation, Linearity linearity,
                                              const Shape& shape, TensorSpecs operands) {
  if (!tracks_sharding()) return {};
  const Sharding* first = nullptr;
  const Sharding* sample = nullptr;
  const Sharding* inferred_mix = nullptr;  // An operand that mixed rows which were only inferred.
  int stretches = 1;
  int dim = 0;
  bool is_regular = false;
  bool is_inferred = true;
  for (TensorSpec operand : operands) {
    if (!operand.defined()) continue;
    const Sharding& own = operand.sharding();
    if (own.kind == Sharding::sample) sample = &own;
    if (own.is_split_dependent() && own.is_inferred) inferred_mix = &own;
    if (own.kind != Sharding::shard) continue;
    const int own_dim = own.dim + shape.dims() - operand.dims();
    if (first == nullptr) {
      first = &own;
      dim = own_dim;
    }
    // The numbers of stretches are compared only between operands that are `is_regular`. Rows that
    // `along` marked are not, and are taken to be in the same order as the other operands' rows.
    if (own_dim != dim || (is_regular && own.is_regular && own.stretches != stretches)) {
      return (first->is_inferred ? own : *first)
          .mixed_by(operation,
                    "give both operands their rows along the same dimension and in the same "
                    "order, or compare all pairs of rows by applying all_gather to one");
    }
    // Sharded operands have equally many rows. So if one of them has equally many for every sample,
    // the result does too.
    is_regular = is_regular || own.is_regular;
    if (own.is_regular) stretches = own.stretches;
    is_inferred = is_inferred && own.is_inferred;
  }
  if (first == nullptr) return sharding_without_rows(operation, linearity, operands);
  if (inferred_mix != nullptr && is_inferred)
    return inferred_mix->kind == Sharding::mixed ? *inferred_mix
                                                 : inferred_mix->mixed_by(operation);
  // With one sample in the shard, a tensor built from it may have been meant as that sample's.
  if (sample != nullptr && is_inferred && local_batch_size() == 1) return *sample;
  for (TensorSpec operand : operands) {
    if (!operand.defined()) continue;
    check_broadcast_to_rows(operation, operand, dim - (shape.dims() - operand.dims()), shape[dim]);
  }
  return {.kind = Sharding::shard,
          .dim = dim,
          .is_regular = is_regular,
          .is_inferred = is_inferred,
          .stretches = stretches};
}

LOCKSTEP_INLINE Sharding rowwise_sharding(const char* operation, TensorSpec x, bool is_linear) {
  if (!tracks_sharding()) return {};
  if (is_linear || x.sharding().kind == Sharding::shard) return x.sharding();
  return sharding_without_rows(operation, Linearity::none, {x});
}

LOCKSTEP_INLINE Sharding sharding_along(const char* operation, TensorSpec x, int dim,
                                        bool is_linear) {
  Sharding sharding = rowwise_sharding(operation, x, is_linear);
  if (sharding.kind == Sharding::shard && sharding.dim == dim) return sharding.mixed_by(operation);
  if (!is_linear) note_reduced_dim(sharding, x, dim);
  return sharding;
}

LOCKSTEP_INLINE Sharding sharding_without_dim(const char* operation, TensorSpec x, int dim,
                                              bool is_linear) {
  const Sharding sharding = sharding_along(operation, x, dim, is_linear);
  return sharding.dim > dim ? sharding.moved_to(sharding.dim - 1) : sharding;
}

LOCKSTEP_INLINE Sharding layer_sharding(const char* operation, TensorSpec x, int batch_dims,
                                        bool is_linear, TensorSpecs weights) {
  if (!tracks_sharding()) return {};
  Sharding sharding = rowwise_sharding(operation, x, is_linear);
  const bool has_rows = sharding.kind == Sharding::shard;
  if (has_rows && sharding.dim >= batch_dims) return sharding.mixed_by(operation);
  for (TensorSpec weight : weights) {
    if (!weight.defined() || sharding.kind == Sharding::mixed) continue;
    const Sharding& own = weight.sharding();
    if (own.kind == Sharding::mixed) return own;
    if (own.kind == Sharding::shard || own.kind == Sharding::partial) {
      return own.mixed_by(operation);
    }
    if (has_rows) {
      check_beside_rows(operation, weight);
    } else {
      // The layer's sizes say nothing of whether `x` was expanded along a batch dimension.
      const bool is_expanded = sharding.is_expanded;
      sharding = sharding_without_rows(operation, Linearity::quotient, {x.with(sharding), weight});
      sharding.is_expanded = is_expanded && sharding.is_shared();
    }
  }
  return sharding;
}

}  // namespace lockstep::detail
