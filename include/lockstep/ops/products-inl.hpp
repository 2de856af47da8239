#pragma once

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/products.hpp"
#include "lockstep/sharding/matmul.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var exact_matmul(const char* operation, const Var& a, const Var& b, int dims) {
  check_same_device(operation, {{"input", a}, {"mat2", b}});
  if (a.dims() != dims || b.dims() != dims || a.shape().back() != b.shape()[dims - 2] ||
      a.shape().product(0, dims - 2) != b.shape().product(0, dims - 2)) {
    fail<ShapeError>(operation, ": the shapes are ", a.shape(), " and ", b.shape(), "; give ",
                     dims == 2 ? "[n, k] and [k, m]" : "[batch, n, k] and [batch, k, m]",
                     ", or use matmul, which broadcasts");
  }
  Shape shape = a.shape();
  shape[dims - 1] = b.shape().back();
  return matrix_product(a, b, matmul_sharding(operation, a, b, shape));
}

LOCKSTEP_INLINE Var outer(const Var& a, const Var& b) {
  check_same_device("outer", {{"input", a}, {"vec2", b}});
  if (a.dims() != 1 || b.dims() != 1) {
    fail<ShapeError>("outer: the shapes are ", a.shape(), " and ", b.shape(),
                     "; give two vectors, or use einsum for a batch");
  }
  const Var column = unsqueeze(a, 1);
  const Sharding sharding =
      elementwise_sharding("outer", Linearity::product, {a.numel(), b.numel()}, {column, b});
  const Composite composite("outer");
  // The gradients of a matrix product need no temporary of the result's size.
  const bool is_real = is_floating(a.dtype());
  return with_sharding(is_real ? matrix_product(column, unsqueeze(b, 0)) : mul(column, b),
                       sharding);
}

}  // namespace lockstep::detail
