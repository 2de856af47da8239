#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/distributed/running_statistics.hpp"
#include "lockstep/ops/batch_norm.hpp"
#include "lockstep/ops/batch_norm_backward.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void check_momentum(const char* operation, double momentum) {
  if (momentum >= 0 && momentum <= 1) return;
  fail(operation, ": momentum is ", momentum,
       "; give the new batch's share of the running statistics, from 0 to 1");
}

LOCKSTEP_INLINE void check_batch_norm(const char* name, const char* flag, const Var& x,
                                      const BatchNormArguments& in) {
  if (x.dims() < 2) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), "; give [batch, channels, ...]");
  }
  check_same_device(name, {{"input", x},
                           {"weight", in.weight},
                           {"bias", in.bias},
                           {"running_mean", in.running_mean},
                           {"running_var", in.running_var},
                           {"num_batches_tracked", in.batches_seen},
                           {"the residual", in.residual}});
  check_one_per_channel(name, "weight", in.weight, x.shape()[1]);
  check_one_per_channel(name, "bias", in.bias, x.shape()[1]);
  check_one_per_channel(name, "running_mean", in.running_mean, x.shape()[1]);
  check_one_per_channel(name, "running_var", in.running_var, x.shape()[1]);
  if (in.residual.defined() && in.residual.shape() != x.shape()) {
    fail<ShapeError>(name, ": the residual has shape ", in.residual.shape(), " but the input has ",
                     x.shape(), "; the two must be equal");
  }
  if (in.running_mean.defined() != in.running_var.defined() ||
      (!in.training && !in.running_mean.defined())) {
    fail(name, ": a running statistic is missing; give both running_mean and running_var, or ",
         "neither and ", flag, " = true");
  }
  if (needs_graph({in.running_mean, in.running_var})) {
    fail(name, ": the running statistics require a gradient, but get none; detach() them");
  }
  if (!(in.eps >= 0)) fail(name, ": eps is ", in.eps, "; give 0 or more");
  check_momentum(name, in.momentum);
}

/// Returns the result's sharding. Throws if the channels are sharded, or if training would take
/// statistics of values that depend on how the batch is split.
inline Sharding batch_norm_sharding(const Var& x, const BatchNormArguments& in) {
  constexpr const char* name = "batch_norm";
  if (!tracks_sharding()) return {};
  Sharding sharding = x.sharding();
  if (sharding.kind == Sharding::shard && sharding.dim == 1) {
    fail<ShapeError>(name, ": the input, of shape ", x.shape(), ", is split along dimension 1, ",
                     "which must hold the channels; move the batch with transpose(x, 0, 1)");
  }
  if (in.training) {
    if (!sharding.is_inferred) refuse_split_dependent(name, x);
    refuse_mixed(name, sharding);
    warn_if_averaging_samples(name, sharding);
    // The running variance depends on the number of values, which a shared input would multiply.
    if (sharding.kind == Sharding::constant) expect_own_term(name, sharding);
    if (sharding.kind == Sharding::replicate) {
      expect_equal(name, sharding);
      warn_if_expanded(name, sharding);
    }
  }
  sharding = layer_sharding(name, x, x.dims(), false,
                            {in.weight, in.bias, in.running_mean, in.running_var});
  if (!in.residual.defined() || sharding.kind == Sharding::mixed) return sharding;
  return elementwise_sharding(name, Linearity::none, x.shape(),
                              {Var(x.array(), sharding), in.residual});
}

/// A running statistic, or the count of batches, which the forward kernel updates in place. The
/// kernel needs dense memory, so a strided tensor is updated through a copy. All replicas in the
/// scope compute the same bits, so no broadcast follows the write. The tensor may be undefined.
class RunningValue {
 public:
  explicit RunningValue(const Var& state)
      : state_(state.defined() ? state.array() : Array{}), dense_(dense_if_defined(state)) {}

  const View* view() const { return dense_.if_defined(); }
  const Array& state() const { return state_; }
  void end_update(CommScope scope) const {
    if (!state_.defined()) return;
    if (dense_.storage != state_.storage) copy_array(state_, dense_);
    end_write(state_, true);
    if (scope == CommScope::process) note_per_process_write(state_);
  }

 private:
  Array state_;
  Array dense_;
};

/// The moments of every replica's local batch, a row for each replica, and the result of the
/// all-reduce that gathered them, whose count is the number of values per channel.
struct BatchMoments {
  Array parts{};
  AllReduceResult reduced{};
};

inline BatchMoments batch_moments(const Array& rows, bool is_collective, CommScope scope,
                                  bool wants_graph) {
  const RankInfo ranks = is_collective ? rank_info(scope) : RankInfo{};
  BatchMoments moments{
      empty_array({ranks.size, 2 * rows.shape[1] + 1}, wide(rows.dtype), rows.device()),
      {.count = rows.shape[0]}};
  rows.queue().norm_moments(moments.parts, ranks.rank, rows);
  if (is_collective) {
    moments.reduced = all_reduce_("batch_norm", moments.parts, wants_graph, rows.shape[0], scope);
  }
  return moments;
}

/// If the moments' all-reduce is aborted, the kernel behind it still runs, on meaningless values.
/// It then sees an abort later than this number, and leaves the running statistics as they are.
inline std::optional<AbortNumber> abort_before_moments() {
  const Replica* replica = sharded_replica();
  if (replica == nullptr || !replica->has_peers()) return std::nullopt;
  return replica->active->last_abort;
}

LOCKSTEP_INLINE Var batch_norm(const Var& input, const BatchNormArguments& in) {
  check_batch_norm("batch_norm", "training", input, in);
  const Sharding sharding = batch_norm_sharding(input, in);
  const bool is_collective = in.training && needs_collective(input.sharding());

  const Var x = channels_last(input);
  const Array rows = as_channel_matrix(x.array());
  const Array out = empty_channels_last(x.shape(), x);
  const Var statistics(empty_array(2 * rows.shape[1] + 1, wide(x.dtype()), x.device()));
  const Array weight = dense_if_defined(in.weight);
  const Array bias = dense_if_defined(in.bias);
  const Array residual = in.residual.defined() ? as_channel_matrix(in.residual.array()) : Array{};
  if (!in.training && in.scope == CommScope::process) {
    // Training left different running statistics in each process. Evaluation uses those of the
    // first.
    sync_across_processes("batch_norm",
                          {dense_if_defined(in.running_mean), dense_if_defined(in.running_var),
                           dense_if_defined(in.batches_seen)});
  }
  note_options(in.eps, in.training, in.relu, in.scope);
  if (!in.training) note_read(in.running_mean, in.running_var);
  // The first run has moved the running statistics already.
  const bool is_tracked = !in.training || !is_recomputing();
  const RunningValue running[] = {RunningValue(is_tracked ? in.running_mean : Var()),
                                  RunningValue(is_tracked ? in.running_var : Var()),
                                  RunningValue(is_tracked ? in.batches_seen : Var())};

  BatchMoments moments;
  std::shared_ptr<const Undo> undo;
  if (in.training) {
    moments = batch_moments(rows, is_collective, in.scope,
                            needs_graph({x, in.weight, in.bias, in.residual}));
    if (moments.reduced.count == 1) {
      fail<ShapeError>(
          "batch_norm: ", in.scope == CommScope::world ? "the whole" : "this process's",
          " batch, of shape ", x.shape(),
          ", has one value per channel, and so no variance; train on larger batches, "
          "leave out a last short one with {.drop_last = true}, or call eval()");
    }
    undo = begin_statistics_update({running[0].state(), running[1].state(), running[2].state()});
  }
  const std::optional<AbortNumber> last_abort = in.training ? abort_before_moments() : std::nullopt;
  const bool keeps_relu = in.relu && needs_graph({x, in.weight, in.bias, in.residual});
  const std::int64_t mask_bytes = keeps_relu ? out.queue().fused().relu_mask_bytes(rows) : 0;
  const Var mask = mask_bytes > 0 ? Var(empty_array(mask_bytes, DType::uint8, x.device())) : Var();
  out.queue().norm_forward(
      as_channel_matrix(out), statistics.array(),
      {&rows, moments.parts.if_defined(), weight.if_defined(), bias.if_defined(),
       residual.if_defined(), in.relu, in.eps, in.momentum, running[0].view(), running[1].view(),
       running[2].view(), last_abort, mask.if_defined()});
  if (in.training) {
    for (const RunningValue& value : running) value.end_update(in.scope);
  }

  Var result(out, sharding);
  record_collective(
      "batch_norm", moments.reduced.collective, result, {x, in.weight, in.bias, in.residual},
      {x, in.weight, statistics, in.relu ? result : Var(), mask},
      BatchNormDerivative{in.training, is_collective, moments.reduced.count, in.eps, in.scope});
  if (result.requires_grad()) {
    result->node->undo = std::move(undo);
    result->node->takes_addend = mask.defined();
  }
  return result;
}

LOCKSTEP_INLINE std::shared_ptr<const Undo> update_running_statistics(
    const Array& moments, const BatchNormArguments& in) {
  if (is_recomputing()) return nullptr;
  const RunningValue mean(in.running_mean);
  const RunningValue variance(in.running_var);
  std::shared_ptr<const Undo> undo = begin_statistics_update({mean.state(), variance.state()});
  // The kernel normalises no rows, as it does for an empty shard.
  const Array rows = empty_array({0, mean.state().numel()}, moments.dtype, moments.device());
  moments.queue().norm_forward(rows, empty_array(moments.numel(), moments.dtype, moments.device()),
                               NormForward{.x = &rows,
                                           .moments = &moments,
                                           .eps = in.eps,
                                           .momentum = in.momentum,
                                           .running_mean = mean.view(),
                                           .running_var = variance.view(),
                                           .last_abort = abort_before_moments()});
  mean.end_update(in.scope);
  variance.end_update(in.scope);
  return undo;
}

}  // namespace lockstep::detail
