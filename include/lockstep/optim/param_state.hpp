#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/distributed/replicated_tensor.hpp"

namespace lockstep::detail {

/// How many arrays an update keeps for each parameter.
inline int state_count(const UpdateRule& rule) {
  if (rule.optimizer == Optimizer::sgd) return rule.momentum != 0 ? 1 : 0;
  return rule.amsgrad ? 3 : 2;
}

/// An optimizer's state for one copy of a parameter. The arrays are laid out like the parameter.
struct ShardState {
  Array steps{};                     ///< One int64_t.
  std::array<Array, 3> moments{};    ///< In the order that the rule's update takes them.
  Array master{};                    ///< For bfloat16: the weights in float.
  std::uint64_t master_version = 0;  ///< The parameter's, when the two last agreed.
};

/// A parameter in an optimizer. Each copy has state of its own, so a step needs no communication.
struct ParamState {
  Var parameter{};
  std::vector<ShardState> states{};         ///< For each copy; empty before the first step.
  AbortNumber last_abort = latest_abort();  ///< The states were known to agree after this one.

  /// Makes what is missing, and follows the parameter if it has been moved, wrapped or written.
  void prepare(const std::vector<Var>& copies, int moment_count) {
    const AbortNumber now = latest_abort();
    // After an abort the first copy's state stands, as its weights do: see
    // `ReplicatedStorage::repair`.
    const bool may_differ =
        now != last_abort && copies.size() > 1 && parameter.array().queue().void_from(last_abort);
    if (may_differ || !is_placed_on(copies)) place_on(copies);
    last_abort = now;
    for (std::size_t rank = 0; rank < copies.size(); ++rank) {
      ShardState& state = states[rank];
      const Array& weight = copies[rank].array();
      if (!state.steps.defined()) state.steps = full_array({}, 0, DType::int64, weight.device());
      for (int i = 0; i < moment_count; ++i) {
        if (state.moments[i].defined()) continue;
        state.moments[i] = empty_array_like(weight, wide(weight.dtype));
        weight.queue().fill(state.moments[i], 0);
      }
      if (wide(weight.dtype) != weight.dtype) follow_weight(state, weight);
    }
  }

 private:
  bool is_placed_on(const std::vector<Var>& copies) const {
    if (states.size() != copies.size()) return false;
    for (std::size_t rank = 0; rank < copies.size(); ++rank) {
      const Array& steps = states[rank].steps;
      if (!steps.defined() || steps.device() != copies[rank].device()) return false;
    }
    return true;
  }

  void place_on(const std::vector<Var>& copies) {
    const ShardState known = states.empty() ? ShardState{} : states.front();
    const bool is_master_current = known.master_version == parameter.array().storage->version();
    std::vector<ShardState> placed;
    for (const Var& copy : copies) {
      const auto near = [&](const Array& array) {
        if (!array.defined() || (placed.empty() && array.device() == copy.device())) return array;
        return array.device() == copy.device() ? cloned(array) : transferred(array, copy.device());
      };
      // Apart, since nvcc 13.0 crashes on this choice inside the braces below.
      Array master = is_master_current ? near(known.master) : Array{};
      placed.push_back({near(known.steps),
                        {near(known.moments[0]), near(known.moments[1]), near(known.moments[2])},
                        std::move(master),
                        copy.array().storage->version()});
    }
    states = std::move(placed);
  }

  static void follow_weight(ShardState& state, const Array& weight) {
    if (!state.master.defined()) {
      state.master = converted(weight, dense_strides_like(weight), wide(weight.dtype));
    } else if (state.master_version != weight.storage->version()) {
      weight.queue().copy(state.master, weight);
    } else if (weight.storage->is_exposed()) {
      // Writes through a pointer go uncounted, so take the elements that no longer match.
      const Array change = converted(state.master, state.master.strides, weight.dtype);
      map_into<math::Sub>(change, change, weight);
      const Array differs = converted(change, state.master.strides, state.master.dtype);
      const Array written = converted(weight, state.master.strides, state.master.dtype);
      map_into<math::Where>(state.master, differs, written, state.master);
    }
    state.master_version = weight.storage->version();
  }
};

}  // namespace lockstep::detail
