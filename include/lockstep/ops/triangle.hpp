#pragma once

#include <cstdint>

#include "lockstep/ops/arange.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/choice.hpp"

namespace lockstep {
namespace detail {

inline Var triangle(const char* operation, const Var& x, std::int64_t diagonal, bool is_lower) {
  if (x.dims() < 2) {
    fail<ShapeError>(operation, ": the tensor has shape ", x.shape(),
                     "; give one or more matrices");
  }
  const int row_dim = x.dims() - 2;
  const Sharding sharding =
      sharding_along(operation, x, has_rows_along(x, row_dim) ? row_dim : row_dim + 1, true);
  const Composite composite(operation);
  const auto positions = [&](const Shape& shape) {
    return Var(
        relabelled(arange(0, shape.numel(), 1, true, DType::int64, x.device()).array(), shape));
  };
  const Var offsets = sub(positions(x.shape().back()), positions({x.shape()[row_dim], 1}));
  return with_sharding(where(is_lower ? le(offsets, diagonal) : ge(offsets, diagonal), x, 0),
                       sharding);
}

}  // namespace detail

/// Zeroes the elements of each matrix above `diagonal`. The main diagonal is 0, and those above it
/// are positive. `x` is [..., n, m]. Sharding rule: per sample, with the rows before the last two
/// dimensions.
template <class T>
Tensor<T> tril(const Tensor<T>& x, std::int64_t diagonal = 0) {
  return detail::typed<T>(detail::triangle("tril", detail::var(x), diagonal, true));
}

/// Zeroes the elements of each matrix below `diagonal`. Shapes and sharding are as in `tril`.
template <class T>
Tensor<T> triu(const Tensor<T>& x, std::int64_t diagonal = 0) {
  return detail::typed<T>(detail::triangle("triu", detail::var(x), diagonal, false));
}

}  // namespace lockstep
