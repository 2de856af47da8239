#pragma once

#include <cstdint>

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/layer_checks.hpp"

// The three passes of a convolution. Each is linear in both its arguments, and has the other two as
// its derivatives, which gives gradients of every order. Callers have checked the shapes.
namespace lockstep::detail {

inline Var conv_forward(const Var& images, const Var& filters, const Var& bias, const Shape& shape,
                        const ConvGeometry& geometry, bool relu = false);
inline Var conv_backward_data(const Var& gradient, const Var& filters, const Shape& shape,
                              const ConvGeometry& geometry);

inline const char* pass_name(const Var& result) { return result.dims() == 5 ? "conv3d" : "conv2d"; }

/// Returns channels-last memory for the gradient of a weight of `shape`, which is input number
/// `input` of the node that is running.
inline Array filter_memory(const BackwardContext& b, int input, const Shape& shape, DType dtype) {
  return b.memory_for(input, shape, channels_last_strides(shape), dtype);
}

/// Writes the weight's gradient to `out`, which is channels-last and has the weight's shape.
inline Var conv_backward_filter(const Array& out, const Var& gradient, const Var& images,
                                const ConvGeometry& geometry) {
  const Var dy = channels_last(gradient);
  const Var x = channels_last(images);
  out.queue().conv_backward_filter(out, dy.array(), x.array(), geometry);
  Var result(out);
  record(pass_name(result), result, {dy, x}, {if_needed_by(x, dy), if_needed_by(dy, x)},
         [geometry, y_shape = dy.shape(), x_shape = x.shape()](BackwardContext& b) {
           if (b.needs(0)) b.set(0, conv_forward(b.saved(1), b.grad(), {}, y_shape, geometry));
           if (b.needs(1)) b.set(1, conv_backward_data(b.saved(0), b.grad(), x_shape, geometry));
         });
  return result;
}

inline Var conv_backward_data(const Var& gradient, const Var& filters, const Shape& shape,
                              const ConvGeometry& geometry) {
  const Var dy = channels_last(gradient);
  const Var weight = channels_last(filters);
  const Array out = empty_channels_last(shape, dy);
  note_options(geometry);
  out.queue().conv_backward_data(out, dy.array(), weight.array(), geometry);
  Var result(out);
  record(pass_name(result), result, {dy, weight},
         {if_needed_by(weight, dy), if_needed_by(dy, weight)},
         [geometry, y_shape = dy.shape(), weight_shape = weight.shape()](BackwardContext& b) {
           const Var grad = channels_last(b.grad());
           if (b.needs(0)) b.set(0, conv_forward(grad, b.saved(1), {}, y_shape, geometry));
           if (!b.needs(1)) return;
           b.set(1, conv_backward_filter(filter_memory(b, 1, weight_shape, grad.dtype()),
                                         b.saved(0), grad, geometry));
         });
  return result;
}

/// Sums the images in `grad` into the gradient of the bias, which is input number `input` of the
/// node that is running.
inline Var bias_gradient(const BackwardContext& b, int input, const Var& grad) {
  Shape others = identity_order(grad.dims());
  others.erase(1);
  if (BackwardContext::creates_graph()) return sum(grad, others, false);
  const std::int64_t channels = grad.shape()[1];
  const Array sums = b.memory_for(input, channels, 1, wide(grad.dtype()));
  Shape each = Shape::filled(grad.dims(), 1);
  each[1] = channels;
  sums.queue().reduce(Reduce::sum, relabelled(sums, each), grad.array());
  return Var(sums);
}

inline Var conv_forward(const Var& images, const Var& filters, const Var& bias, const Shape& shape,
                        const ConvGeometry& geometry, bool relu) {
  const Var x = channels_last(images);
  const Var weight = channels_last(filters);
  const Array out = empty_channels_last(shape, x);
  const Array shifts = dense_if_defined(bias);
  note_options(geometry);
  out.queue().conv_forward(out, x.array(), weight.array(), geometry, {shifts.if_defined(), relu});
  Var result(out);
  record(pass_name(result), result, {x, weight, bias},
         {if_needed_by(weight, x), if_needed_by(x, weight), relu ? result : Var()},
         [geometry, relu, x_shape = x.shape(), weight_shape = weight.shape()](BackwardContext& b) {
           const Var grad =
               channels_last(relu ? relu_gradient(b.take_grad(), b.saved(2)) : b.grad());
           if (b.needs(0)) b.set(0, conv_backward_data(grad, b.saved(1), x_shape, geometry));
           if (b.needs(1)) {
             b.set(1, conv_backward_filter(filter_memory(b, 1, weight_shape, grad.dtype()), grad,
                                           b.saved(0), geometry));
           }
           if (b.needs(2)) b.set(2, bias_gradient(b, 2, grad));
         });
  return result;
}

}  // namespace lockstep::detail
