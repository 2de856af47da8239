#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/core/warning.hpp"
#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/joining.hpp"

namespace lockstep {

/// How a loss combines its elements. Inside a replica, `mean` is over the whole batch, so it is a
/// collective that every replica must call. `none` and `sum` cover only the local batch. Only
/// `kl_div` takes `batchmean`, a collective that divides the sum by the size of dimension 0.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

namespace detail {

/// Returns the reduction to apply to `input`. Outside `run`, a mean of the rows that a process of a
/// group has gathered is not the whole batch's. A right program weights it by the number of rows
/// and sums over the processes, so it only gets a warning, and the mean of no rows is 0 and not
/// NaN.
inline lockstep::Reduction reduction_for(const char* operation, lockstep::Reduction kind,
                                         const Var& input) {
  if (kind == lockstep::Reduction::batchmean) {
    fail(operation, ": only kl_div has the reduction batchmean; use mean, sum or none");
  }
  if (kind != lockstep::Reduction::mean || !input.defined() || !input->is_process_rows) return kind;
  if (!is_outside_replicas()) return kind;
  warn_once(concat(operation, ": outside run, this is the mean of one process's rows and not of ",
                   "the whole batch; compute it inside run, where batch_size() is its weight, or ",
                   "if the process's own mean is meant, pass local(t) and skip a t of no rows"));
  return input.numel() == 0 ? lockstep::Reduction::sum : kind;
}

/// The last step of a loss, which reduces its elements and sets the result's sharding. Construct it
/// before the loss opens its `Composite` scope, since shardings are not tracked inside that.
class LossReduction {
 public:
  /// `elements` is the sharding of the unreduced loss, and `input` holds the predictions.
  LossReduction(const char* operation, lockstep::Reduction kind, const Sharding& elements,
                const Var& input = {})
      : operation_(operation),
        kind_(reduction_for(operation, kind, input)),
        elements_(elements),
        is_collective_(is_mean() && prepare_collective(operation, elements)) {
    if (is_mean()) warn_if_averaging_samples(operation, elements);
    if (!is_none() && elements.is_expanded) elements_.doubt = reduced_rows_doubt;
  }

  bool is_mean() const { return kind_ == lockstep::Reduction::mean; }
  bool is_none() const { return kind_ == lockstep::Reduction::none; }
  bool is_collective() const { return is_collective_; }
  const Sharding& elements() const { return elements_; }
  Sharding result_sharding() const {
    if (is_mean()) return reduced_batch_sharding(elements_, true);
    return !is_none() && elements_.kind == Sharding::shard ? partial_sum_of(operation_, elements_)
                                                           : elements_;
  }

  Var operator()(Var losses) const {
    if (is_mean()) {
      losses =
          total_over_batch(operation_, losses, elements_, ReducedDims::all(), is_collective_, true);
    } else if (!is_none()) {
      losses = sum(losses);
    }
    return with_sharding(std::move(losses), result_sharding());
  }

  /// Like the overload above, but a mean divides by the sum of `weights`. One all-reduce sums both
  /// the losses and the weights.
  Var operator()(Var losses, const Var& weights) const {
    if (!is_mean()) return (*this)(std::move(losses));
    if (!is_collective_) return with_sharding(div(sum(losses), sum(weights)), result_sharding());
    const Var totals = all_reduce(operation_, stack({sum(losses), sum(weights)}, 0));
    return with_sharding(div(select(totals, 0, 0), detach(select(totals, 0, 1))),
                         result_sharding());
  }

 private:
  const char* operation_;
  lockstep::Reduction kind_;
  Sharding elements_;
  bool is_collective_;
};

}  // namespace detail
}  // namespace lockstep
