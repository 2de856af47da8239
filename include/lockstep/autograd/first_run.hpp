#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/record.hpp"
#include "lockstep/autograd/run_trace.hpp"

namespace lockstep::detail {

/// Writes the log of a function's first run, and lists the values that its nodes save. The run that
/// encloses this one, if there is any, hears of everything too.
class FirstRun final : public RunTrace {
 public:
  /// A value that the run made, and that a node saved.
  struct Saved {
    std::weak_ptr<Node> node;
    std::size_t index;
    std::weak_ptr<Storage> storage;
    ValuePlace place;
  };

  FirstRun(RunLog& log, Vars arguments) : RunTrace(is_recomputing(), log.compared), log_(log) {
    for (const Var& x : arguments) {
      add_argument(x);
      argument_names_.push_back(block_of(x).name);
    }
  }

  const std::vector<Saved>& saved_values() const { return saved_; }
  const std::vector<std::uint64_t>& argument_names() const { return argument_names_; }

  std::uint64_t replayed(std::uint64_t value) override {
    if (outer_ != nullptr) value = outer_->replayed(value);
    RunTrace::on_number(static_cast<double>(value));
    return log_.replayed.emplace_back(value);
  }

  void on_number(double number) override {
    if (outer_ != nullptr) outer_->on_number(number);
    RunTrace::on_number(number);
  }

  void on_result(const char* operation, const Var& result, Vars inputs, Vars saved) override {
    if (!is_step(result, saved)) return;
    if (outer_ != nullptr) outer_->on_result(operation, result, inputs, saved);
    const std::int64_t step = steps();
    log_.steps.push_back(next_step(operation, result, inputs, saved));
    // A result in the graph is complete, so a rerun need not go on to the operation that saves it.
    // Any other may still be filled by a kernel.
    if (result.defined() && !result->is_view && needs_graph(inputs)) set_place(result, {step});
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (!saved[i].defined()) continue;
      const Storage& storage = *saved[i].array().storage;
      const TracedBlock& block = block_of(saved[i]);
      if (block.place.step < 0 || block.version_at_place != storage.version() ||
          storage.is_exposed()) {
        set_place(saved[i], {step, static_cast<int>(i)});
      }
    }
  }

  void on_node(const std::shared_ptr<Node>& node) override {
    if (outer_ != nullptr) outer_->on_node(node);
    for (std::size_t i = 0; i < node->saved.size(); ++i) {
      const Array& array = node->saved[i].array;
      if (!array.defined() || !is_inner(array)) continue;
      saved_.push_back({node, i, array.storage, block_of(Var(array)).place});
    }
  }

  void on_read(Vars tensors) override {
    if (outer_ != nullptr) outer_->on_read(tensors);
    RunTrace::on_read(tensors);
  }

  void on_write(const char* operation, const Var& target, const Var& source) override {
    if (outer_ != nullptr) outer_->on_write(operation, target, source);
    log_.steps.push_back(next_step(operation, {}, {target, source}, {}));
    if (!is_inner(target.array())) log_.outer_state.keep_block(target.array().storage);
  }

  void on_graph_write(const char* operation, const Var& target) override {
    if (outer_ != nullptr) outer_->on_graph_write(operation, target);
    RunTrace::on_graph_write(operation, target);
  }

  void on_assign(const Var& state, const Var& value) override {
    if (outer_ != nullptr) outer_->on_assign(state, value);
    log_.steps.push_back(next_step("assignment", {}, {state, value}, {}));
    if (!is_inner(state.array())) log_.outer_state.keep_memory(state);
  }

  std::shared_ptr<KeptResult> kept_result(const char* operation, Vars inputs) override {
    auto result =
        outer_ != nullptr ? outer_->kept_result(operation, inputs) : std::make_shared<KeptResult>();
    log_.steps.push_back(next_step(operation, {}, inputs, {}));
    return log_.results.emplace_back(std::move(result));
  }

 private:
  std::uint64_t name_of_outer(const Var& x) override {
    const std::shared_ptr<Storage>& storage = x.array().storage;
    const std::uint64_t name = ~++outer_count_;
    log_.outer_blocks[storage.get()] = TracedBlock{storage, name, storage->version()};
    // Other replicas may be using a captured parameter, so its flag cannot be put back for a rerun.
    const Var root = x.root();
    const bool is_shared = context().replica != nullptr && root->sharding.is_captured;
    if (root->role == Role::parameter && !is_shared) log_.outer_state.keep_flag(root);
    return name;
  }

  void set_place(const Var& x, ValuePlace place) {
    TracedBlock& block = block_of(x);
    block.place = place;
    block.version_at_place = x.array().storage->version();
  }

  RunLog& log_;
  RecomputeObserver* const outer_ = recompute_observer();
  std::uint64_t outer_count_ = 0;
  std::vector<Saved> saved_;
  std::vector<std::uint64_t> argument_names_;
};

}  // namespace lockstep::detail
