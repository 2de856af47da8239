#pragma once

#include <utility>
#include <vector>

#include "lockstep/autograd/plan.hpp"
#include "lockstep/autograd/primitives.hpp"

namespace lockstep::detail {

/// The memory that the leaves' sinks offer for the gradients of one backward pass. A leaf's first
/// term is written there and its further terms are added in place, so its gradient is never copied.
/// Leaves are known by the indices of their tasks.
class Destinations {
 public:
  Destinations() = default;

  explicit Destinations(const Plan& plan) : first_leaf_(plan.first_leaf()) {
    for (int task = first_leaf_; task < plan.size(); ++task) {
      Array place = plan.leaf(task).sink().destination();
      if (!place.defined()) continue;
      places_.resize(plan.size() - first_leaf_);
      places_[task - first_leaf_] = std::move(place);
    }
  }

  /// Returns null unless the task is that of a leaf whose sink offers memory.
  const Array* find(int task) const {
    if (places_.empty() || task < first_leaf_) return nullptr;
    const Array& place = places_[task - first_leaf_];
    return place.defined() ? &place : nullptr;
  }

  /// Whether `total`, a task's gradient so far, lies in its sink's memory.
  bool holds(int task, const Var& total) const {
    const Array* place = find(task);
    return place != nullptr && total.defined() && total.array().data == place->data;
  }

  /// Adds a further term to `total` in place and returns true, if that lies in the sink's memory.
  bool try_add(int task, const Var& total, const Contribution& part) const {
    if (!holds(task, total) || part.dim >= 0 || modes().record_graph) return false;
    const Array& place = *find(task);
    if (part.value.device() != place.device()) return false;
    const Var term = part.value.dtype() == place.dtype ? part.value : cast(part.value, place.dtype);
    map_into<math::Add>(place, place, term.array());
    return true;
  }

 private:
  int first_leaf_ = 0;
  std::vector<Array> places_;  ///< For each leaf, or empty if no sink offers memory.
};

/// Converts a first term of reduced precision straight into its destination, which may be null.
/// That saves a second copy.
inline void widen_into(const Array* destination, Contribution& gradient) {
  if (destination == nullptr || gradient.dim >= 0) return;
  if (gradient.value.dtype() == destination->dtype) return;
  copy_array(*destination, gradient.value.array());
  gradient.value = Var(*destination);
}

}  // namespace lockstep::detail
