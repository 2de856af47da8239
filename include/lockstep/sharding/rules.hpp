#pragma once

#include <cstdint>

#include "lockstep/sharding/errors.hpp"
#include "lockstep/sharding/shared.hpp"
#include "lockstep/sharding/without_rows.hpp"

// The sharding rules of the common kinds of operation. Each returns the result's sharding, which is
// the default one unless `tracks_sharding()`.
namespace lockstep::detail {

/// The rule for an operation that keeps every element where it is, such as a copy.
inline Sharding kept_sharding(TensorSpec x) {
  return tracks_sharding() ? x.sharding() : Sharding{};
}

inline bool has_rows_along(TensorSpec x, int dim) {
  return x.sharding().kind == Sharding::shard && x.sharding().dim == dim;
}

/// Whether `expand` made this dimension, so that all its indices have the same values.
inline bool is_repeated_along(TensorSpec x, int dim) { return x.strides()[dim] == 0; }

/// Throws for an operand that depends on the split, and so cannot meet rows. That includes one
/// sample, since the split decides which samples share a shard with it.
void refuse_beside_rows(const char* operation, TensorSpec operand);

/// Checks an operand that is combined with every row of another, as a layer's weight is.
void check_beside_rows(const char* operation, TensorSpec operand);

/// Checks an operand whose dimension `dim` is broadcast against a sharded one of `rows` rows. `dim`
/// is negative if the operand has too few dimensions to reach it.
void check_broadcast_to_rows(const char* operation, TensorSpec operand, int dim, std::int64_t rows);

/// The rule for operands that are broadcast to `shape`. An undefined operand stands for a number.
Sharding elementwise_sharding(const char* operation, Linearity linearity, const Shape& shape,
                              TensorSpecs operands);

/// The rule for an operation on `x` alone that treats each row separately, and moves none.
Sharding rowwise_sharding(const char* operation, TensorSpec x, bool is_linear);

/// The rule for an operation that reorders, pads or scans `x` along `dim`.
Sharding sharding_along(const char* operation, TensorSpec x, int dim, bool is_linear);

/// Does as `sharding_along` for an operation that also removes `dim`.
Sharding sharding_without_dim(const char* operation, TensorSpec x, int dim, bool is_linear);

/// The rule for a layer that treats each index of the first `batch_dims` dimensions of `x`
/// separately, and with the same `weights`. Those may be undefined.
Sharding layer_sharding(const char* operation, TensorSpec x, int batch_dims, bool is_linear,
                        TensorSpecs weights = {});

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/sharding/rules-inl.hpp"
#endif
