#pragma once

#include <algorithm>

#include "lockstep/ops/dims.hpp"

namespace lockstep::detail {

/// One side of a matrix product.
struct Factor {
  const Var& value;
  int inner;  ///< The dimension that is summed over.

  bool has_rows() const { return value.tag().kind == Tag::rows; }
  bool sums_rows() const { return has_rows_along(value, inner); }
  /// Where its rows, which are not summed over, lie in the product with `other`.
  int rows_in_product(const Factor& other) const {
    const int dim = value.tag().dim;
    if (other.value.dims() == 1) return dim > inner ? dim - 1 : dim;
    return dim + std::max(other.value.dims() - value.dims(), 0);
  }
};

/// For a product, of `shape`, in which `own` has rows.
inline Tag product_tag(const char* operation, const Factor& own, const Factor& other,
                       const Shape& shape) {
  const Tag& rows = own.value.tag();
  refuse_split_dependent(operation, other.value.tag());
  if (own.sums_rows()) {
    const bool is_aligned = other.sums_rows() || other.value.tag().kind == Tag::local ||
                            (!other.has_rows() && is_repeated_along(other.value, other.inner));
    return is_aligned ? partial_sum_of(operation, rows) : rows.mixed_by(operation);
  }
  const int dim = own.rows_in_product(other);
  const bool is_batch = rows.dim < own.value.dims() - 2 && other.value.dims() > 2;
  if (other.has_rows() && (!is_batch || other.sums_rows() || other.rows_in_product(own) != dim)) {
    return rows.mixed_by(operation);
  }
  if (is_batch) {
    check_row_partner(operation, own.value, rows.dim, shape[dim]);
    check_row_partner(operation, other.value, dim - (shape.dims() - other.value.dims()),
                      shape[dim]);
  }
  return rows.moved_to(dim);
}

inline Tag matmul_tag(const char* operation, const Var& a, const Var& b, const Shape& shape) {
  if (!tracks_tags()) return {};
  const Factor left{a, a.dims() - 1};
  const Factor right{b, std::max(b.dims() - 2, 0)};
  if (left.has_rows()) return product_tag(operation, left, right, shape);
  if (right.has_rows()) return product_tag(operation, right, left, shape);
  return tag_without_rows(operation, Linearity::product, {a, b});
}

}  // namespace lockstep::detail
