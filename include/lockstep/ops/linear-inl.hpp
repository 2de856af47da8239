#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/linear.hpp"

namespace lockstep::detail {

inline void check_linear(const Var& x, const Var& weight, const Var& bias) {
  check_same_device("linear", {{"input", x}, {"weight", weight}, {"bias", bias}});
  if (weight.dims() != 2 || x.dims() == 0 || x.shape().back() != weight.shape().back()) {
    fail<ShapeError>(public_name("linear"), ": the input has shape ", x.shape(), " and the weight ",
                     weight.shape(),
                     "; they must be [..., in_features] and [out_features, in_features]");
  }
  if (bias.defined() && bias.shape() != Shape(weight.shape()[0])) {
    fail<ShapeError>(public_name("linear"), ": the bias has shape ", bias.shape(),
                     " but the weight ", weight.shape(), "; it must be [", weight.shape()[0], "]");
  }
}

/// Flattens the shape [..., features] to [rows, features].
inline Shape as_table(const Shape& shape) {
  return {shape.product(0, shape.dims() - 1), shape.back()};
}

/// Returns [..., features] as the batch of one matrix, [1, rows, features], that `matmul` takes.
inline Array as_one_matrix(const Array& array) {
  const Shape table = as_table(array.shape);
  return as_matrices(array, 1, table[0], table[1]);
}

/// Computes the gradients without recording a graph. The kernels write the parameters' gradients
/// straight to their gradient buckets, where they have any.
inline void unrecorded_linear_gradients(BackwardContext& b, const Array& gradient) {
  const Array rows = as_one_matrix(gradient);
  const std::int64_t outputs = rows.shape[2];
  Queue& queue = rows.queue();
  if (b.needs(0)) {
    const Array weight = as_one_matrix(b.saved(1).array());
    Shape shape = gradient.shape;
    shape[shape.dims() - 1] = weight.shape[2];
    Array dx = empty_array(shape, rows.dtype, rows.device());
    queue.matmul(relabelled(dx, {1, rows.shape[1], weight.shape[2]}), rows, weight, {});
    b.set(0, Var(std::move(dx)));
  }
  if (b.needs(1)) {
    const Array x = as_one_matrix(b.saved(0).array());
    const Shape shape{outputs, x.shape[2]};
    Array dweight = b.memory_for(1, shape, row_major_strides(shape), wide(rows.dtype));
    queue.matmul(relabelled(dweight, {1, outputs, x.shape[2]}), transposed_matrices(rows), x, {});
    b.set(1, Var(std::move(dweight)));
  }
  if (b.needs(2)) {
    Array dbias = b.memory_for(2, outputs, 1, wide(rows.dtype));
    queue.reduce(Reduce::sum, relabelled(dbias, {1, 1, outputs}), rows);
    b.set(2, Var(std::move(dbias)));
  }
}

inline void linear_gradients(BackwardContext& b) {
  const Var activated = b.saved(2);
  const Var gradient = activated.defined() ? relu_gradient(b.take_grad(), activated) : b.grad();
  if (!b.creates_graph()) return unrecorded_linear_gradients(b, gradient.array());
  const Var rows = reshaped("linear", gradient, as_table(gradient.shape()));
  if (b.needs(0)) b.set(0, matmul(gradient, b.saved(1)));
  if (b.needs(1)) {
    const Var x = b.saved(0);
    b.set(1, matrix_product(transpose(rows, 0, 1), reshaped("linear", x, as_table(x.shape()))));
  }
  if (b.needs(2)) b.set(2, sum_to(rows, rows.shape().back()));
}

/// Returns whether `layer_sharding` gives the result's sharding.
inline bool is_plain_linear(const Var& x, const Var& weight, const Var& bias) {
  if (!tracks_sharding()) return true;
  return !weight.sharding().is_per_shard() && !(bias.defined() && bias.sharding().is_per_shard()) &&
         x.sharding().kind != Sharding::partial && !has_rows_along(x, x.dims() - 1);
}

LOCKSTEP_INLINE Var linear(const Var& x, const Var& weight, const Var& bias, bool then_relu) {
  check_linear(x, weight, bias);
  if (!is_plain_linear(x, weight, bias)) {
    Var y = matmul(x, transpose(weight, 0, 1));
    if (bias.defined()) y = add(y, bias);
    return then_relu ? relu(y) : y;
  }
  const Array rows = as_one_matrix(x.array());
  const Array offsets = bias.defined() ? as_row_major(bias.array()) : Array{};
  Shape shape = x.shape();
  shape[shape.dims() - 1] = weight.shape()[0];
  Var y(empty_array(shape, x.dtype(), x.device()),
        layer_sharding("linear", x, x.dims() - 1, !bias.defined() && !then_relu, {weight, bias}));
  rows.queue().matmul(relabelled(y.array(), {1, rows.shape[1], shape.back()}), rows,
                      transposed_matrices(as_one_matrix(weight.array())),
                      {.bias = offsets.if_defined(), .relu = then_relu});
  record("linear", y, {x, weight, bias},
         {if_needed_by(weight, x), if_needed_by(x, weight), then_relu ? y : Var()},
         &linear_gradients);
  return y;
}

}  // namespace lockstep::detail
