#pragma once

#include <memory>
#include <utility>

#include "lockstep/autograd/accumulate_grad.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/distributed/grad_bucket.hpp"

namespace lockstep::detail {

/// Keeps the gradient of one copy of a parameter in its bucket's slot. All copies share the slot's
/// state, so clearing one clears all.
struct LOCKSTEP_VISIBLE BucketSink final : GradientSink {
  BucketSink(std::shared_ptr<GradBucket> owner, int index, int local_rank)
      : bucket(std::move(owner)), slot(index), rank(local_rank) {}

  Array gradient() const override {
    if (!has_gradient()) return {};
    bucket->make_whole();
    return bucket->view(slot, rank);
  }
  Array destination() const override { return has_gradient() ? Array{} : bucket->view(slot, rank); }

  /// Puts a gradient from before the module was wrapped, which needs no all-reduce, in every copy's
  /// empty slot. In backward, the `Reducer` takes the gradients before they get here.
  void accumulate(const Array& term, bool /*may_keep*/) override {
    const Scoped needs_memory(bucket->slot(slot).is_frozen, false);
    bucket->prepare_for_writes();
    overwrite(bucket->view(slot, rank), term);
    bucket->slot(slot).has_gradient = true;
  }

  void clear() override {
    bucket->slot(slot).has_gradient = false;
    health() = {};
    if (bucket->slot(slot).is_frozen) bucket->release_if_unneeded();
  }

  void set_frozen(bool is_frozen) const {
    bucket->slot(slot).is_frozen = is_frozen;
    bucket->release_if_unneeded();
  }

  GradientHealth& health() override { return bucket->slot(slot).health; }
  bool has_gradient() const override { return bucket->slot(slot).has_gradient; }

  std::shared_ptr<GradBucket> bucket;
  int slot;
  int rank;
};

/// Returns null unless `node` is the leaf of a replicated parameter's copy.
inline const BucketSink* bucket_sink_of(const Node& node) {
  if (!node.is_leaf()) return nullptr;
  return dynamic_cast<BucketSink*>(static_cast<const AccumulateGrad&>(node).external_sink.get());
}

}  // namespace lockstep::detail
