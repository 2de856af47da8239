#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/diagonal.hpp"
#include "lockstep/ops/indexing.hpp"

namespace lockstep::detail {

inline Array diagonal_array(Array array, int first, int second, std::int64_t offset) {
  const std::int64_t rows = array.shape[first];
  const std::int64_t columns = array.shape[second];
  offset = std::clamp(offset, -rows, columns);
  note_options(first, second, offset);
  const std::int64_t row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t length = std::min(rows - row, columns - row - offset);
  narrow_view(array, first, row, length);
  narrow_view(array, second, row + offset, length);
  array.strides[first] += array.strides[second];
  array.shape.erase(second);
  array.strides.erase(second);
  return array;
}

/// Places `x` on a diagonal of zeros. This and `diagonal_of` are each other's gradients.
inline Var on_diagonal(const Var& x, const Shape& shape, int first, int second,
                       std::int64_t offset) {
  Var y(full_array(shape, 0, x.dtype(), x.device()));
  y.array().queue().copy(diagonal_array(y.array(), first, second, offset), x.array());
  record("diag", y, {x}, {},
         [=](BackwardContext& b) { b.set(0, diagonal_of(b.grad(), first, second, offset)); });
  return y;
}

LOCKSTEP_INLINE Var diagonal_of(const Var& x, int first, int second, std::int64_t offset) {
  Var y(cloned(diagonal_array(x.array(), first, second, offset)));
  record("diag", y, {x}, {}, [first, second, offset, shape = x.shape()](BackwardContext& b) {
    b.set(0, on_diagonal(b.grad(), shape, first, second, offset));
  });
  return y;
}

LOCKSTEP_INLINE Var diag(const Var& x, std::int64_t offset) {
  if (x.dims() != 1 && x.dims() != 2) {
    fail<ShapeError>("diag: the tensor has shape ", x.shape(), "; give a vector or a matrix, or ",
                     "take a batch's diagonals with einsum(\"...ii->...i\", x)");
  }
  Sharding sharding = sharding_along("diag", x, has_rows_along(x, 1) ? 1 : 0, true);
  add_host_value(sharding, "diag", static_cast<double>(offset));
  const Composite composite("diag");
  if (x.dims() == 2) return with_sharding(diagonal_of(x, 0, 1, offset), sharding);
  const std::int64_t size =
      x.numel() + checked_numel("diag", offset < 0 ? -std::max(offset, -INT64_MAX) : offset);
  checked_numel("diag", {size, size});
  return with_sharding(on_diagonal(x, {size, size}, 0, 1, offset), sharding);
}

LOCKSTEP_INLINE Var eye(std::int64_t rows, std::int64_t columns, DType dtype, Device device) {
  checked_numel("eye", {rows, columns});
  const Array matrix = full_array({rows, columns}, 0, dtype, device);
  matrix.queue().fill(diagonal_array(matrix, 0, 1, 0), 1);
  return observed("eye", Var(matrix, filled_sharding("eye", matrix.shape, {}, false)));
}

/// Returns one more than the greatest label of the whole batch.
inline std::int64_t class_count_of(const Var& labels, const Sharding& sharding) {
  std::int64_t greatest = 0;
  if (labels.numel() > 0) {
    read_values(reduced_array(Reduce::max, labels.array(), ReducedDims::all(), DType::int64),
                &greatest);
  }
  const std::int64_t count =
      labels.numel() > 0 ? std::clamp<std::int64_t>(greatest, 0, INT64_MAX - 1) + 1 : 0;
  if (sharding.kind != Sharding::shard || !needs_collective(sharding)) return count;
  return std::ranges::max(all_gather_numbers("one_hot", count));
}

LOCKSTEP_INLINE Var one_hot(const Var& labels, std::int64_t classes) {
  Sharding sharding = rowwise_sharding("one_hot", labels, false);
  const std::int64_t count = classes == -1 ? class_count_of(labels, sharding) : classes;
  if (count < 1) {
    fail<ShapeError>("one_hot: num_classes is ", classes, " for labels of shape ", labels.shape(),
                     "; give a positive number, or -1 and at least one label");
  }
  add_host_value(sharding, "one_hot", static_cast<double>(count));
  Shape shape = labels.shape();
  shape.push_back(count);
  checked_numel("one_hot", shape);
  const Composite composite("one_hot");
  const Array result = full_array(shape, 0, DType::int64, labels.device());
  const View columns = with_trailing_ones(labels.array(), shape.dims());
  Array ones = full_array({}, 1, DType::int64, labels.device());
  expand_view(ones, columns.shape);
  result.queue().put(result, ones, labels.dims(), columns, false, "one_hot");
  note_kernel("one_hot", result, labels.array());
  return with_sharding(Var(result), sharding);
}

}  // namespace lockstep::detail
