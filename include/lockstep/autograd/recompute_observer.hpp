#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/autograd/var.hpp"
#include "lockstep/replica/replay.hpp"

// What operations tell a run of `recompute`. While there is none, they pay for a test of a pointer.
namespace lockstep::detail {

/// What a collective or `grad` gave in the first run, so that a rerun need not communicate.
struct KeptResult {
  std::vector<Var> tensors{};
  std::vector<std::int64_t> numbers{};
  bool has_graph = false;
};

class LOCKSTEP_VISIBLE RecomputeObserver : public Replay {
 public:
  using Replay::Replay;

  /// The kernel of `result` has been queued. Any of the tensors may be undefined.
  virtual void on_result(const char* operation, const Var& result, Vars inputs, Vars saved) = 0;
  /// `node` has saved the values that the latest `on_result` listed.
  virtual void on_node(const std::shared_ptr<Node>& node) = 0;
  /// The next operation reads these tensors, although it does not list them.
  virtual void on_read(Vars tensors) = 0;
  /// A write in place is about to be queued. `source` may be undefined.
  virtual void on_write(const char* operation, const Var& target, const Var& source) = 0;
  /// A write in place is about to change the place of `target` in the graph.
  virtual void on_graph_write(const char* operation, const Var& target) = 0;
  /// A parameter or buffer is about to get new memory, with a copy of `value`.
  virtual void on_assign(const Var& state, const Var& value) = 0;
  /// Returns a result for the caller to read if `is_rerun`, and otherwise to fill.
  virtual std::shared_ptr<KeptResult> kept_result(const char* operation, Vars inputs) = 0;
};

inline RecomputeObserver* recompute_observer() {
  return static_cast<RecomputeObserver*>(context().replay);
}

}  // namespace lockstep::detail
