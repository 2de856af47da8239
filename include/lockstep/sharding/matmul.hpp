#pragma once

#include <algorithm>

#include "lockstep/sharding/reduction.hpp"

namespace lockstep::detail {

/// One side of a matrix product.
struct Factor {
  TensorSpec value;
  int inner;  ///< The dimension that is summed over.

  bool has_rows() const { return value.sharding().kind == Sharding::shard; }
  bool sums_rows() const { return has_rows_along(value, inner); }
  /// Returns the product's dimension that holds this factor's rows, which must not be summed over.
  int rows_in_product(const Factor& other) const {
    const int dim = value.sharding().dim;
    if (other.value.dims() == 1) return dim > inner ? dim - 1 : dim;
    return dim + std::max(other.value.dims() - value.dims(), 0);
  }
};

/// Returns the sharding of a product of `shape`, whose factor `own` is sharded. A sum over the rows
/// is partial if the other factor has matching rows, or the same values for all. Otherwise both
/// factors may be sharded only along the same batch dimension, since a product of every row with
/// every other, as in `x @ x.T`, would need the other replicas' rows.
inline Sharding product_sharding(const char* operation, const Factor& own, const Factor& other,
                                 const Shape& shape) {
  const Sharding& rows = own.value.sharding();
  const Sharding& partner = other.value.sharding();
  refuse_split_dependent(operation, other.value);
  if (other.has_rows() && partner.stretches != rows.stretches) return rows.mixed_by(operation);
  if (own.sums_rows()) {
    const bool is_own = partner.kind == Sharding::local || partner.kind == Sharding::constant;
    // A matrix made on the host, such as one that pools each sample's rows, may keep samples apart.
    if (is_own && rows.is_inferred && other.value.dims() > 1 && !partner.is_expanded) {
      return local_sharding(operation);
    }
    const bool is_aligned = other.sums_rows() || is_own ||
                            (partner.is_shared() && is_repeated_along(other.value, other.inner));
    return is_aligned ? partial_sum_of(operation, rows) : rows.mixed_by(operation);
  }
  const int dim = own.rows_in_product(other);
  const bool is_batch = rows.dim < own.value.dims() - 2 && other.value.dims() > 2;
  if (other.has_rows() && (!is_batch || other.sums_rows() || other.rows_in_product(own) != dim)) {
    return rows.mixed_by(operation, "to compare all pairs of rows, apply all_gather to one factor");
  }
  if (is_batch) {
    check_broadcast_to_rows(operation, own.value, rows.dim, shape[dim]);
    check_broadcast_to_rows(operation, other.value, dim - (shape.dims() - other.value.dims()),
                            shape[dim]);
  } else {
    check_beside_rows(operation, other.value);
  }
  return rows.moved_to(dim);
}

inline Sharding matmul_sharding(const char* operation, TensorSpec a, TensorSpec b,
                                const Shape& shape) {
  if (!tracks_sharding()) return {};
  const Factor left{a, a.dims() - 1};
  const Factor right{b, std::max(b.dims() - 2, 0)};
  if (left.has_rows()) return product_sharding(operation, left, right, shape);
  if (right.has_rows()) return product_sharding(operation, right, left, shape);
  Sharding sharding = sharding_without_rows(operation, Linearity::product, {a, b});
  // A factor that was not expanded shows that the inner size is fixed.
  const bool a_is_expanded = a.sharding().is_expanded;
  const bool b_is_expanded = b.sharding().is_expanded;
  sharding.is_expanded = sharding.is_shared() && (a_is_expanded || b_is_expanded);
  if (a_is_expanded && b_is_expanded) note_reduced_dim(sharding, a, left.inner);
  return sharding;
}

}  // namespace lockstep::detail
