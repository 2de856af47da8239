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
        is_collective_(is_mean() && prepare_collective(operation, elements)) {}

  bool is_mean() const { return kind_ == lockstep::Reduction::mean; }
  bool is_none() const { return kind_ == lockstep::Reduction::none; }
  bool is_collective() const { return is_collective_; }
  Sharding result_sharding() const {
    if (is_mean()) return {};
    return !is_none() && elements_.kind == Sharding::shard ? partial_sum_of(operation_, elements_)
                                                           : elements_;
  }

  Var operator()(Var losses) const {
    if (is_mean()) {
      return total_over_batch(operation_, losses, elements_, ReducedDims::all(), is_collective_,
                              true);
    }
    return with_sharding(is_none() ? std::move(losses) : sum(losses), result_sharding());
  }

  /// Like the overload above, but a mean divides by the sum of `weights`. One all-reduce sums both
  /// the losses and the weights.
  Var operator()(Var losses, const Var& weights) const {
    if (!is_mean()) return (*this)(std::move(losses));
    if (!is_collective_) return div(sum(losses), sum(weights));
    const Var totals = all_reduce(operation_, stack({sum(losses), sum(weights)}, 0));
    return div(select(totals, 0, 0), detach(select(totals, 0, 1)));
  }

 private:
  const char* operation_;
  lockstep::Reduction kind_;
  Sharding elements_;
  bool is_collective_;
};

}  // namespace detail
}  // namespace lockstep
