#pragma once

#include <cstdint>

#include "lockstep/sharding/errors.hpp"
#include "lockstep/sharding/tensor_spec.hpp"

// The sharding rules of the common kinds of operation. Each returns the result's sharding, which is
// the default one unless `tracks_sharding()`.
namespace lockstep::detail {

/// How an operation treats the terms of a sum that is spread over the replicas.
enum class Linearity : std::uint8_t {
  none,      ///< It needs the whole sum.
  sum,       ///< It is linear in all its operands together, as a sum or a join is.
  product,   ///< It is linear in any one operand.
  quotient,  ///< It is linear in the first operand.
};

/// The rule for operands of which none is sharded. A partial sum stays one only if the operation is
/// linear in it: a replicated term, for one, would be counted once for each replica. An undefined
/// operand stands for a number.
inline Sharding sharding_without_rows(const char* operation, Linearity linearity,
                                      TensorSpecs operands) {
  const Sharding* partial = nullptr;
  int partials = 0;
  bool has_local = false;
  bool has_replicated = false;
  bool is_expanded = false;
  for (TensorSpec operand : operands) {
    const Sharding::Kind kind = operand.defined() ? operand.sharding().kind : Sharding::replicate;
    if (kind == Sharding::mixed) return operand.sharding();
    if (kind == Sharding::partial && partials++ == 0) partial = &operand.sharding();
    has_local = has_local || kind == Sharding::local;
    has_replicated = has_replicated || kind == Sharding::replicate;
    is_expanded = is_expanded || (operand.defined() && operand.sharding().is_expanded);
  }
  if (partial == nullptr) {
    return has_local ? Sharding{.kind = Sharding::local} : Sharding{.is_expanded = is_expanded};
  }
  const bool is_first = operands[0].defined() && &operands[0].sharding() == partial;
  const bool stays_a_sum = (linearity == Linearity::sum && !has_replicated) ||
                           (linearity == Linearity::product && partials == 1) ||
                           (linearity == Linearity::quotient && partials == 1 && is_first);
  return stays_a_sum ? *partial : partial->mixed_by(operation);
}

/// The rule for an operation that keeps every element where it is, such as a copy.
inline Sharding kept_sharding(TensorSpec x) {
  return tracks_sharding() ? x.sharding() : Sharding{};
}

inline bool has_rows_along(TensorSpec x, int dim) {
  return x.sharding().kind == Sharding::shard && x.sharding().dim == dim;
}

/// Whether `expand` made this dimension, so that all its indices have the same values.
inline bool is_repeated_along(TensorSpec x, int dim) { return x.strides()[dim] == 0; }

inline void refuse_split_dependent(const char* operation, const Sharding& sharding) {
  if (sharding.kind == Sharding::partial || sharding.kind == Sharding::mixed)
    fail_split_dependent(operation, sharding);
}

/// Checks an operand whose dimension `dim` is broadcast against a sharded one of `rows` rows. `dim`
/// is negative if the operand has too few dimensions to reach it.
inline void check_broadcast_to_rows(const char* operation, TensorSpec operand, int dim,
                                    std::int64_t rows) {
  const Sharding& sharding = operand.sharding();
  refuse_split_dependent(operation, sharding);
  if (dim < 0) return;
  const std::int64_t size = operand.shape()[dim];
  if (sharding.kind == Sharding::replicate && size != 1 && !sharding.is_expanded &&
      !is_repeated_along(operand, dim)) {
    fail<ShapeError>(operation, ": a tensor of shape ", operand.shape(), " is the same on every ",
                     "replica, but its dimension ", dim, " meets one that is split into rows; ",
                     "pass it as an argument, so that it is split too, or use expand_as(t, x) to ",
                     "give every row the same values");
  }
  if (sharding.kind == Sharding::shard && size != rows && sharded_replica()->batch.whole != 1) {
    fail<ShapeError>(operation, ": this shard's single row, in ", operand.shape(), ", would be ",
                     "broadcast to ", rows, " rows; both tensors must have the same rows");
  }
}

/// The rule for operands that are broadcast to `shape`. An undefined operand stands for a number.
inline Sharding elementwise_sharding(const char* operation, Linearity linearity, const Shape& shape,
                                     TensorSpecs operands) {
  if (!tracks_sharding()) return {};
  Sharding result;
  for (TensorSpec operand : operands) {
    if (!operand.defined() || operand.sharding().kind != Sharding::shard) continue;
    const Sharding rows =
        operand.sharding().moved_to(operand.sharding().dim + shape.dims() - operand.dims());
    if (result.kind == Sharding::shard && result.dim != rows.dim) return result.mixed_by(operation);
    // Sharded operands have equal local sizes, so prefer one whose offset in the batch is known
    // without communication.
    if (result.kind != Sharding::shard || rows.is_regular) result = rows;
  }
  if (result.kind != Sharding::shard) return sharding_without_rows(operation, linearity, operands);
  for (TensorSpec operand : operands) {
    if (!operand.defined()) continue;
    check_broadcast_to_rows(operation, operand, result.dim - (shape.dims() - operand.dims()),
                            shape[result.dim]);
  }
  return result;
}

/// The rule for an operation on `x` alone that treats each row separately, and moves none.
inline Sharding rowwise_sharding(const char* operation, TensorSpec x, bool is_linear) {
  if (!tracks_sharding()) return {};
  return x.sharding().kind == Sharding::partial && !is_linear ? x.sharding().mixed_by(operation)
                                                              : x.sharding();
}

/// The rule for an operation that slices, reorders or scans `x` along `dim`.
inline Sharding sharding_along(const char* operation, TensorSpec x, int dim, bool is_linear) {
  const Sharding sharding = rowwise_sharding(operation, x, is_linear);
  return sharding.kind == Sharding::shard && sharding.dim == dim ? sharding.mixed_by(operation)
                                                                 : sharding;
}

/// Does as `sharding_along` for an operation that also removes `dim`.
inline Sharding sharding_without_dim(const char* operation, TensorSpec x, int dim, bool is_linear) {
  const Sharding sharding = sharding_along(operation, x, dim, is_linear);
  return sharding.dim > dim ? sharding.moved_to(sharding.dim - 1) : sharding;
}

/// The rule for a layer that treats each index of the first `batch_dims` dimensions of `x`
/// separately, and with the same `weights`. Those may be undefined.
inline Sharding layer_sharding(const char* operation, TensorSpec x, int batch_dims, bool is_linear,
                               TensorSpecs weights = {}) {
  if (!tracks_sharding()) return {};
  Sharding sharding = rowwise_sharding(operation, x, is_linear);
  if (sharding.kind == Sharding::shard && sharding.dim >= batch_dims)
    return sharding.mixed_by(operation);
  for (TensorSpec weight : weights) {
    if (!weight.defined() || sharding.kind == Sharding::mixed) continue;
    const Sharding& own = weight.sharding();
    if (own.kind == Sharding::mixed) return own;
    if (own.kind == Sharding::shard || own.kind == Sharding::partial)
      return own.mixed_by(operation);
    if (own.kind == Sharding::local && sharding.kind == Sharding::replicate) sharding = own;
  }
  return sharding;
}

}  // namespace lockstep::detail
