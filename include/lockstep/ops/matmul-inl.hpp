#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/matmul.hpp"
#include "lockstep/sharding/matmul.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Array as_matrices(const Array& array, std::int64_t count, std::int64_t rows,
                                  std::int64_t columns) {
  Array matrices = reshaped_array(array, {count, rows, columns});
  Shape& strides = matrices.strides;
  const std::int64_t row_length = std::max<std::int64_t>(columns, 1);
  // A dimension of size 1 may have any stride, so give it one that the kernel accepts.
  if (rows == 1) strides[1] = strides[2] == 1 || columns == 1 ? row_length : 1;
  if (columns == 1) strides[2] = 1;
  const bool has_dense_rows = strides[2] == 1 && strides[1] >= row_length;
  const bool has_dense_columns = strides[1] == 1 && strides[2] >= std::max<std::int64_t>(rows, 1);
  return has_dense_rows || has_dense_columns ? std::move(matrices) : as_row_major(matrices);
}

LOCKSTEP_INLINE View transposed_matrices(View matrices) {
  std::swap(matrices.shape[1], matrices.shape[2]);
  std::swap(matrices.strides[1], matrices.strides[2]);
  return matrices;
}

LOCKSTEP_INLINE Var matrix_product(const Var& a, const Var& b, Sharding sharding) {
  const int lead = a.dims() - 2;
  const std::int64_t count = a.shape().product(0, lead);
  const std::int64_t rows = a.shape()[lead];
  const std::int64_t inner = a.shape().back();
  const std::int64_t columns = b.shape().back();
  Shape shape = a.shape();
  shape[lead + 1] = columns;
  Var y(empty_array(shape, a.dtype(), a.device()), sharding);
  y.array().queue().matmul(relabelled(y.array(), {count, rows, columns}),
                           as_matrices(a.array(), count, rows, inner),
                           as_matrices(b.array(), count, inner, columns), {});
  record("matmul", y, {a, b}, {if_needed_by(b, a), if_needed_by(a, b)}, [](BackwardContext& back) {
    if (back.needs(0)) back.set(0, matrix_product(back.grad(), transpose(back.saved(1), -1, -2)));
    if (back.needs(1)) back.set(1, matrix_product(transpose(back.saved(0), -1, -2), back.grad()));
  });
  return y;
}

/// Returns the sizes of all dimensions but the last two.
inline Shape leading_sizes(const Shape& shape) {
  Shape sizes;
  for (int d = 0; d + 2 < shape.dims(); ++d) sizes.push_back(shape[d]);
  return sizes;
}

inline Var with_leading_sizes(const Var& matrices, Shape sizes) {
  sizes.push_back(matrices.shape()[matrices.dims() - 2]);
  sizes.push_back(matrices.shape().back());
  return sizes == matrices.shape() ? matrices : expanded(matrices, sizes);
}

inline Shape product_shape(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) {
    fail<ShapeError>(public_name("matmul"), ": the shapes are ", a, " and ", b,
                     ", but each needs a dimension; multiply by a scalar with *");
  }
  const std::int64_t inner = b[std::max(b.dims() - 2, 0)];
  if (a.back() != inner) {
    fail<ShapeError>(public_name("matmul"), ": ", a, " and ", b, " cannot be multiplied, since ",
                     a.back(), " columns meet ", inner, " rows; the two must be equal");
  }
  Shape shape = broadcast_shapes(public_name("matmul"), leading_sizes(a), leading_sizes(b));
  if (a.dims() > 1) shape.push_back(a[a.dims() - 2]);
  if (b.dims() > 1) shape.push_back(b.back());
  return shape;
}

LOCKSTEP_INLINE Var matmul(const Var& a, const Var& b) {
  check_same_device("matmul", {{"input", a}, {"other", b}});
  const Shape shape = product_shape(a.shape(), b.shape());
  const Sharding sharding = matmul_sharding("matmul", a, b, shape);
  if (a.dims() == 2 && b.dims() == 2) return matrix_product(a, b, sharding);

  const Composite composite("matmul");
  const Var right = b.dims() == 1 ? unsqueeze(b, 1) : b;
  Var y;
  if (right.dims() == 2) {
    // Fold the batch of `a` into its rows. That makes one large product, and the gradient of `b`
    // then needs no sum over the batch.
    const Shape tall{a.shape().product(0, a.dims() - 1), a.shape().back()};
    y = matrix_product(reshaped("matmul", a, tall), right);
  } else {
    const Var left = a.dims() == 1 ? unsqueeze(a, 0) : a;
    const Shape lead =
        broadcast_shapes("matmul", leading_sizes(a.shape()), leading_sizes(b.shape()));
    y = matrix_product(with_leading_sizes(left, lead), with_leading_sizes(right, lead));
  }
  if (y.shape() != shape) y = reshaped("matmul", y, shape);
  return as_new_tensor(std::move(y), sharding);
}

}  // namespace lockstep::detail
