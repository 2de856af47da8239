#pragma once

#include <memory>

#include "lockstep/distributed/grad_bucket.hpp"

// A leaf's stored gradient, whether it lies in a bucket or not.
namespace lockstep::detail {

/// Undefined if there is none.
inline Array gradient_of(const AccumulateGrad& leaf) {
  if (leaf.bucket == nullptr) return leaf.grad;
  if (!leaf.bucket->slot(leaf.slot).has_gradient) return {};
  return leaf.bucket->gradient(leaf.slot, leaf.rank);
}

inline Array gradient_of(const Var& x) {
  const AccumulateGrad* leaf = x.leaf();
  return leaf != nullptr ? gradient_of(*leaf) : Array{};
}

inline GradientHealth& health_of(AccumulateGrad& leaf) {
  return leaf.bucket != nullptr ? leaf.bucket->slot(leaf.slot).health : leaf.health;
}

/// For all copies at once.
inline void clear_gradient(AccumulateGrad& leaf) {
  health_of(leaf) = {};
  leaf.grad = {};
  if (leaf.bucket != nullptr) leaf.bucket->slot(leaf.slot).has_gradient = false;
}

/// For a leaf with no bucket. `term` has the leaf's shape and type.
inline void accumulate_gradient(AccumulateGrad& leaf, const Var& term) {
  const bool is_ready = term.device() == leaf.device && has_strides(term.array(), leaf.strides);
  if (leaf.grad.defined()) {
    const Array near =
        term.device() == leaf.device ? term.array() : transferred(term.array(), leaf.device);
    leaf.grad.storage->begin_write();
    map_into<math::Add>(leaf.grad, leaf.grad, near);
  } else if (is_ready && term.owns_memory_alone()) {
    leaf.grad = with_strides(term.array(), leaf.strides);
  } else {
    const Array fresh = empty_array(leaf.shape, leaf.strides, leaf.dtype, leaf.device);
    copy_array(fresh, term.array());
    leaf.grad = fresh;
  }
}

}  // namespace lockstep::detail
