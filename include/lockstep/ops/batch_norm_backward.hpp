#pragma once

#include <cstdint>

#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/ops/reshape.hpp"

namespace lockstep::detail {

/// Returns [N, C, ...] as the row-major matrix [rows, channels] that the batch norm kernels take.
/// Copies it unless it is channels-last.
inline Array as_channel_matrix(const Array& images) {
  const Shape& shape = images.shape;
  return relabelled(as_channels_last(images),
                    {shape[0] * shape.product(2, shape.dims()), shape[1]});
}

/// Returns the shape in which one value for each channel broadcasts to `shape`.
inline Shape channel_shape(const Shape& shape) {
  Shape result = Shape::filled(shape.dims(), 1);
  result[1] = shape[1];
  return result;
}

/// The derivative of a batch norm. When the statistics cover several replicas, each replica runs
/// this on its own thread, and the input's gradient needs an all-reduce of per-channel sums.
/// `needs` gives the same answer on all replicas of a collective node, so they all take the same
/// branches.
struct BatchNormDerivative {
  enum Input : std::uint8_t { input_x, input_weight, input_bias, input_residual };
  enum Saved : std::uint8_t {
    saved_x,
    saved_weight,
    saved_statistics,
    saved_relu_output,
    saved_relu_mask
  };

  bool uses_batch;     ///< Whether forward used the batch's statistics, not the running ones.
  bool is_collective;  ///< Whether the batch is spread over replicas.
  std::int64_t count;  ///< The number of values per channel in the whole batch.
  double eps;
  CommScope scope;

  void operator()(BackwardContext& b) const {
    BackwardContext::creates_graph() ? composed(b) : fused(b);
  }

  void fused(BackwardContext& b) const {
    const Var x = b.saved(saved_x);
    const Var y = b.saved(saved_relu_output);
    const Var mask = b.saved(saved_relu_mask);
    const Var statistics = b.saved(saved_statistics);
    const Array weight = dense_if_defined(b.saved(saved_weight));
    const Array values = as_channel_matrix(x.array());
    const auto is_reusable = [&](const Var& term) {
      return term.owns_memory_alone() && has_strides(term.array(), x.array().strides);
    };
    Var incoming = b.take_grad();
    bool may_overwrite = is_reusable(incoming);
    Array grad = as_channel_matrix(incoming.array());
    const Array gate = y.defined() && !mask.defined() ? as_channel_matrix(y.array()) : Array{};
    NormBackward in{&grad,
                    &values,
                    gate.if_defined(),
                    &statistics.array(),
                    weight.if_defined(),
                    mask.if_defined()};
    bool has_relu = y.defined();
    Array sums;
    if (const Var addend = b.take_addend(); addend.defined()) {
      // A residual block's result has two uses. The first kernel adds their gradients and takes the
      // sum back through the ReLU, which leaves the residual's gradient.
      const Array total = may_overwrite         ? recycled(incoming)
                          : is_reusable(addend) ? recycled(addend)
                                                : empty_channels_last(x.shape(), x);
      const Array addend_rows = as_channel_matrix(addend.array());
      const Array total_rows = as_channel_matrix(total);
      NormBackward both = in;
      both.addend = &addend_rows;
      both.total = &total_rows;
      sums = channel_sums(b, both, x);
      incoming = Var(total);
      grad = total_rows;
      in.relu_mask = nullptr;
      has_relu = false;
      may_overwrite = true;
    } else if (b.needs(input_weight) || b.needs(input_bias) || (uses_batch && b.needs(input_x))) {
      sums = channel_sums(b, in, x);
    }

    if (!b.needs(input_x)) {
      if (!b.needs(input_residual)) return;
      return b.set(input_residual, has_relu ? relu_gradient(incoming, y) : incoming);
    }
    if (is_collective) all_reduce_("batch_norm", sums, false, 0, scope);
    // The input's gradient can overwrite the incoming gradient, unless that is passed on unchanged
    // as the residual's gradient.
    const bool writes_residual = b.needs(input_residual) && has_relu;
    const bool overwrites = may_overwrite && writes_residual == b.needs(input_residual);
    const Array dx = overwrites ? recycled(incoming) : empty_channels_last(x.shape(), x);
    const Array dresidual = writes_residual ? empty_channels_last(x.shape(), x) : Array{};
    const Array dresidual_rows = writes_residual ? as_channel_matrix(dresidual) : Array{};
    dx.queue().norm_backward(as_channel_matrix(dx), dresidual_rows.if_defined(),
                             uses_batch ? &sums : nullptr, in);
    b.set(input_x, Var(dx));
    if (b.needs(input_residual)) b.set(input_residual, writes_residual ? Var(dresidual) : incoming);
  }

  /// Returns this replica's sums from `norm_backward_sums`.
  /// The same sums are its gradients of the weight and the bias. Those are set here, before the
  /// sums are all-reduced, because the reducer adds up the parameters' gradients itself.
  static Array channel_sums(BackwardContext& b, const NormBackward& in, const Var& x) {
    const std::int64_t channels = x.shape()[1];
    const auto memory_for = [&](Input input) {
      if (!b.needs(input)) return Array{};
      Array memory = b.memory_for(input, channels, 1, wide(x.dtype()));
      b.set(input, Var(memory));
      return memory;
    };
    const Array dweight = memory_for(input_weight);
    const Array dbias = memory_for(input_bias);
    Array sums = empty_array(2 * channels, wide(x.dtype()), x.device());
    sums.queue().norm_backward_sums(sums, dweight.if_defined(), dbias.if_defined(), in);
    return sums;
  }

  /// Computes the same gradients with recorded operations, for `create_graph`. The batch's
  /// statistics depend on `x`, so they are computed again, inside the graph.
  void composed(BackwardContext& b) const {
    const Var y = b.saved(saved_relu_output);
    const Var gated = y.defined() ? relu_gradient(b.grad(), y) : b.grad();
    if (b.needs(input_residual)) b.set(input_residual, gated);

    const DType dtype = wide(gated.dtype());
    const Var grad = cast(gated, dtype);
    const Var x = cast(b.saved(saved_x), dtype);
    const std::int64_t channels = x.shape()[1];
    const Shape each = channel_shape(x.shape());
    Shape others = identity_order(x.dims());
    others.erase(1);
    const auto own_sum = [&](const Var& values) { return sum(values, others, true); };
    const auto batch_mean = [&](const Var& own) {
      return div(is_collective ? all_reduce("batch_norm", own, nullptr, scope) : own,
                 count > 0 ? count : 1);
    };
    const auto statistic = [&](int which) {
      const Array all = b.saved(saved_statistics).array();
      return Var(relabelled(narrowed(all, 0, which * channels, channels), each));
    };

    // The saved mean is exact for a constant channel, which a mean of `x` itself would not be.
    const Var moved = sub(x, statistic(0));
    const Var centred = uses_batch ? sub(moved, batch_mean(own_sum(moved))) : moved;
    const Var scale =
        uses_batch ? pow(add(batch_mean(own_sum(mul(centred, centred))), eps), -0.5) : statistic(1);
    const Var normalised = mul(centred, scale);
    const Var dbias = own_sum(grad);
    const Var dweight = own_sum(mul(grad, normalised));
    if (b.needs(input_bias)) b.set(input_bias, reshape(dbias, channels));
    if (b.needs(input_weight)) b.set(input_weight, reshape(dweight, channels));
    if (!b.needs(input_x)) return;

    Var dx = grad;
    if (uses_batch) {
      dx = sub(dx, batch_mean(dbias));
      dx = sub(dx, mul(normalised, batch_mean(dweight)));
    }
    const Var weight = b.saved(saved_weight);
    b.set(input_x,
          mul(dx, weight.defined() ? mul(scale, reshape(cast(weight, dtype), each)) : scale));
  }
};

}  // namespace lockstep::detail
