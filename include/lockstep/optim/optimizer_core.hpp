#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/optim/clip.hpp"
#include "lockstep/optim/update_method.hpp"

namespace lockstep::detail {

/// What gave a group its present rate. That decides the rate from which a new schedule starts.
enum class RateSource : std::uint8_t {
  user,          ///< The optimizer's options, or `set_lr`.
  new_schedule,  ///< A schedule that has taken no step.
  schedule,
  checkpoint,  ///< A schedule in a saved run, which has not been resumed.
};

struct ParamState;  // Defined in param_state.hpp, which users' files need not read.

struct ParameterGroup {
  struct Rates {
    Settings settings;
    double initial_lr;
  };

  void note_rate_from(RateSource source) {
    rate_source = source;
    before_restart.reset();
    is_restart_in_doubt = false;
    is_rate_loaded = false;
  }

  Settings settings{};
  std::vector<ParamState> members;
  std::optional<double> initial_lr{};  ///< The user's rate, from before the schedules changed it.
  RateSource rate_source = RateSource::user;
  /// What a new schedule found here, if that was loaded or if it went back to `initial_lr`.
  /// `resume_at` puts it back.
  std::optional<Rates> before_restart{};
  bool is_rate_loaded = false;  ///< The rate is a checkpoint's, whatever gave it to the saved run.
  bool is_restart_in_doubt = false;  ///< The user may have meant to go on with a saved run.
};

/// All of an optimizer's state. Schedules share the ownership, so the `Optimizer` may be moved or
/// destroyed before them.
struct OptimizerCore {
  OptimizerCore();
  ~OptimizerCore();

  const char* name = "";  ///< The class's name, for messages and checkpoints.
  std::shared_ptr<const UpdateMethod> method{};
  Partition partition = whole_copies;
  bool is_sharded = false;  ///< A replicated parameter's shards then follow its bucket's blocks.
  /// Sharded parameters watch this, to learn of the optimizer's end.
  std::shared_ptr<const void> life;
  bool skips_nonfinite = false;
  /// Set when a step has failed halfway in a process group, and until a checkpoint is loaded.
  bool processes_may_differ = false;
  std::vector<ParameterGroup> groups;
  std::int64_t schedules_resumed = 0;         ///< Counts the calls of `Schedule::resume_at`.
  std::shared_ptr<void> statistics_copies{};  ///< From `keep_statistics_copies`, if steps may skip.

  void add_group(const ParameterList& parameters, const Settings& settings);
  /// Returns false if the step was skipped. With a process group, every process must call this.
  bool step();
  void clear_gradients() const;
};

/// Returns the settings with all their digits, for processes to compare.
std::string describe_settings(const Settings& settings);
/// Returns the replicas of the first parameter that other processes hold too, or else the caller
/// alone.
ReplicaGroup group_across_processes(const OptimizerCore& core);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/optimizer_core-inl.hpp"
#endif
