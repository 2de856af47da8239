#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/instance_norm.hpp"
#include "lockstep/ops/sample_norms.hpp"
#include "lockstep/ops/slicing.hpp"
#include "lockstep/ops/spatial.hpp"
#include "lockstep/ops/statistics.hpp"

namespace lockstep::detail {

/// Moves the running statistics toward the whole batch's averages of the samples' statistics.
inline std::shared_ptr<const Undo> track_instances(const Var& x, const BatchNormArguments& in,
                                                   bool is_collective) {
  const std::int64_t channels = x.shape()[1];
  const Array moments = full_array({1, 2 * channels + 1}, 0, wide(x.dtype()), x.device());
  Queue& queue = moments.queue();
  if (x.numel() > 0) {
    const Var values = widened(Var(x.array()));
    const Var means = mean(values, last_sizes(identity_order(x.dims()), x.dims() - 2), true);
    Shape each = Shape::filled(x.dims(), 1);
    each[1] = channels;
    queue.reduce(Reduce::sum, relabelled(moments, each), means.array());
    const Array squares = empty_array(each, DType::float64, x.device());
    queue.reduce(Reduce::sum_squares, squares, sub(values, means).array());
    map_into<math::Div>(squares, squares, Scalar(x.shape().product(2, x.dims()) - 1));
    queue.copy(narrowed(moments, 1, channels, channels), relabelled(squares, {1, channels}));
  }
  std::int64_t samples = x.numel() > 0 ? x.shape()[0] : 0;
  if (is_collective) samples = all_reduce_("instance_norm", moments, false, samples).count;
  if (samples == 0) return nullptr;
  map_into<math::Div>(moments, moments, Scalar(samples));
  // The unbiased variance of two values is the sum of their squared deviations.
  queue.fill(narrowed(moments, 1, 2 * channels, 1), 2);
  return update_running_statistics(moments, in);
}

LOCKSTEP_INLINE Var instance_norm(const Var& x, const BatchNormArguments& in) {
  constexpr const char* name = "instance_norm";
  check_batch_norm(name, "use_input_stats", x, in);
  if (in.training && x.shape().product(2, x.dims()) == 1) {
    fail<ShapeError>(name, ": the input, of shape ", x.shape(), ", has one value in each channel ",
                     "of a sample, and so no variance; give a larger input, or use layer_norm");
  }
  const bool has_state = in.weight.defined() || in.bias.defined() || in.running_mean.defined();
  const Sharding sharding = layer_sharding(name, x, has_state ? 1 : 2, false,
                                           {in.weight, in.bias, in.running_mean, in.running_var});
  const bool tracks = in.training && in.running_mean.defined();
  if (tracks && tracks_sharding()) {
    refuse_mixed(name, sharding);
    warn_if_averaging_samples(name, x.sharding());
    if (x.sharding().kind == Sharding::replicate) expect_equal(name, x.sharding());
  }

  const Composite steps(name);
  if (!in.training) return with_sharding(batch_norm(x, in), sharding);
  Var y = group_norm(x, std::max<std::int64_t>(x.shape()[1], 1), in.weight, in.bias, in.eps);
  if (tracks) {
    std::shared_ptr<const Undo> undo = track_instances(x, in, needs_collective(x.sharding()));
    if (y.requires_grad()) y->node->undo = std::move(undo);
  }
  return with_sharding(std::move(y), sharding);
}

LOCKSTEP_INLINE Var instance_norm_over(const char* layer, int spatial, const Var& x,
                                       const BatchNormArguments& in) {
  if (has_batch_dim(layer, x, spatial)) return instance_norm(x, in);
  return select(instance_norm(unsqueeze(x, 0), in), 0, 0);
}

}  // namespace lockstep::detail
