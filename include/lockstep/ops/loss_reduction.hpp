#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/joining.hpp"

namespace lockstep {

/// How a loss combines its elements. Inside a replica, `mean` is over the whole batch, so it is a
/// collective that every replica must call. `none` and `sum` cover only the local batch.
enum class Reduction : std::uint8_t { none, mean, sum };

namespace detail {

/// The last step of a loss, which reduces its elements and sets the result's sharding. Construct it
/// before the loss opens its `Composite` scope, since shardings are not tracked inside that.
class LossReduction {
 public:
  /// `elements` is the sharding of the unreduced loss.
  LossReduction(const char* operation, lockstep::Reduction kind, const Sharding& elements)
      : operation_(operation),
        kind_(kind),
        elements_(elements),
        is_collective_(is_mean() && prepare_collective(operation, elements)) {
    if (is_mean()) warn_if_averaging_samples(operation, elements);
    if (!is_none() && elements.is_expanded) elements_.doubt = reduced_rows_doubt;
  }

  bool is_mean() const { return kind_ == lockstep::Reduction::mean; }
  bool is_none() const { return kind_ == lockstep::Reduction::none; }
  bool is_collective() const { return is_collective_; }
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
