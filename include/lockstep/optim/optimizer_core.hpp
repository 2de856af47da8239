#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lockstep/optim/clip.hpp"
#include "lockstep/optim/update_method.hpp"

namespace lockstep::detail {

struct ParamState;  // Defined in param_state.hpp, which users' files need not read.

struct ParameterGroup {
  Settings settings{};
  std::vector<ParamState> members;
  std::optional<double> initial_lr{};  ///< The rate from before the first schedule changed it.
};

/// All of an optimizer's state. Schedules share the ownership, so the `Optimizer` may be moved or
/// destroyed before them.
struct OptimizerCore {
  OptimizerCore();
  ~OptimizerCore();

  const char* name = "";  ///< The class's name, for messages and checkpoints.
  std::shared_ptr<const UpdateMethod> method{};
  Partition partition = whole_copies;
  bool skips_nonfinite = false;
  std::vector<ParameterGroup> groups;

  void add_group(const ParameterList& parameters, const Settings& settings);
  /// Returns false if the step was skipped. With a process group, every process must call this.
  bool step();
  void clear_gradients() const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/optimizer_core-inl.hpp"
#endif
