#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/autograd/copy_on_write.hpp"
#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/ops/standardisation.hpp"

namespace lockstep::detail {

/// One call of layer norm, RMS norm or group norm, described for the fused kernels and for the
/// composed form. It is also the derivative that the fused form records.
struct SampleNormCall {
  enum Input : std::uint8_t { input_x, input_weight, input_bias };
  enum Saved : std::uint8_t { saved_x, saved_weight, saved_statistics };

  Standardisation composed;
  GroupLayout layout;
  /// Dense strides for the input's shape, with which its elements lie as `layout` says. An input or
  /// a gradient with other strides is copied.
  Shape strides;

  Var run(const char* operation, const Var& x, const Var& weight, const Var& bias,
          const Sharding& sharding) const {
    const Composite steps(operation);
    if (!(composed.eps >= 0)) {
      fail(public_name(operation), ": eps is ", composed.eps, "; give 0 or more");
    }
    note_number(composed.eps);
    // The gradient of a lone element cancels, which is exact only in the composed form.
    FusedKernels& kernels = x.array().queue().fused();
    if (layout.group_size() < 2 || !kernels.accepts_sample_norm(norm(), x.dtype())) {
      return with_sharding(composed(x, weight, bias), sharding);
    }
    const Array values = as_rows(with_strides(x.array(), strides));
    const Array weights = dense_if_defined(weight);
    const Array biases = dense_if_defined(bias);
    const Array out = empty_array(x.shape(), strides, x.dtype(), x.device());
    const Var statistics(
        empty_array({layout.samples, layout.groups, SampleNorm::statistics_per_group},
                    wide(x.dtype()), x.device()));
    kernels.sample_norm(as_rows(out), statistics.array(),
                        {norm(), &values, weights.if_defined(), biases.if_defined()});
    Var y(with_strides(out, dense_strides_like(x.array())), sharding);
    record(operation, y, {x, weight, bias}, {x, if_needed_by(x, weight), statistics}, *this);
    copy_saved_on_write(y, saved_x);
    if (y.requires_grad())
      y->node->adds_to_gradient = kernels.accepts_sample_norm_addend(norm(), x.dtype());
    return y;
  }

  void operator()(BackwardContext& b) const {
    if (!BackwardContext::creates_graph()) return fused_backward(b);
    // The saved statistics are not in the graph although they depend on the input, so the composed
    // form computes them again.
    const auto [dx, dweight, dbias] =
        composed.gradients(b.grad(), b.saved(saved_x), b.saved(saved_weight), b.needs(input_x),
                           b.needs(input_weight), b.needs(input_bias));
    b.set(input_x, dx);
    b.set(input_weight, dweight);
    b.set(input_bias, dbias);
  }

 private:
  SampleNorm norm() const { return {layout, composed.centres, composed.eps}; }

  Array as_rows(const Array& dense) const {
    return relabelled(dense, {layout.samples, layout.sample_size()});
  }

  void fused_backward(BackwardContext& b) const {
    const Var x = b.saved(saved_x);
    const Array values = as_rows(with_strides(x.array(), strides));
    const Array weights = dense_if_defined(b.saved(saved_weight));
    const Var grad = with_kernel_strides(b.take_grad());
    const auto memory_for = [&](Input input) {
      if (!b.needs(input)) return Array{};
      Array memory;
      if (input != input_x) {
        const Shape& shape = composed.parameter_shape;
        memory = b.memory_for(input, shape, row_major_strides(shape), wide(x.dtype()));
      } else if (grad.owns_memory_alone()) {
        memory = recycled(grad);
      } else {
        memory = empty_array(x.shape(), strides, x.dtype(), x.device());
      }
      b.set(input, Var(memory));
      return input == input_x ? as_rows(memory) : memory;
    };
    const Array dx = memory_for(input_x);
    const Array dweight = memory_for(input_weight);
    const Array dbias = memory_for(input_bias);
    // In a residual block, the kernel adds the gradient that has come by the shortcut.
    Array addend;
    if (Var* other = b.gradient_so_far();
        other != nullptr && other->dtype() == x.dtype() && has_strides(other->array(), strides)) {
      addend = as_rows(std::exchange(*other, {}).array());
    }
    values.queue().fused().sample_norm_backward(
        {dx.if_defined(), dweight.if_defined(), dbias.if_defined(), addend.if_defined()},
        as_rows(grad.array()), b.saved(saved_statistics).array(),
        {norm(), &values, weights.if_defined()});
  }

  Var with_kernel_strides(Var grad) const {
    if (has_strides(grad.array(), strides)) return grad;
    return Var(converted(grad.array(), strides, grad.dtype()));
  }
};

}  // namespace lockstep::detail
