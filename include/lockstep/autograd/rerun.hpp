#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/run_trace.hpp"

namespace lockstep::detail {

[[noreturn]] inline void fail_changed_since_recompute(const Array& array, const char* unnamed) {
  const Storage& storage = *array.storage;
  const char* writer = storage.last_writer();
  fail("recompute: ", storage.label.empty() ? unnamed : "'" + storage.label + "'", ", of shape ",
       array.shape, ", has been changed in place", writer != nullptr ? " by " : "",
       writer != nullptr ? writer : "", " since the function read it; call backward before the ",
       "optimizer's step or any other write, or let the write go to a clone()");
}

/// Compares a rerun with the log of the first run, step by step, and collects the wanted values.
class Rerun final : public RunTrace {
 public:
  /// Unwinds the function once the last value is back. It is no std::exception, so that a user's
  /// handlers let it pass.
  struct LOCKSTEP_VISIBLE Done{};

  /// `wanted` is in the order of the steps.
  Rerun(const RunLog& log, std::vector<ValuePlace> wanted, bool may_throw)
      : RunTrace(true, log.compared),
        log_(log),
        wanted_(std::move(wanted)),
        may_throw_(may_throw) {}

  /// An argument may have been recomputed itself, and then lies in other memory than before.
  void add_argument(const Var& x, std::uint64_t name) {
    RunTrace::add_argument(x);
    name_block(x.array(), name);
  }

  /// Returns the block of each wanted value. Call this when the function has ended.
  std::vector<std::shared_ptr<Storage>> take_values() {
    if (!is_done()) differ(concat("it returned before ", log_.steps[steps()].operation));
    // A function that could not be stopped has gone on, with no further comparison.
    for (std::size_t i = 0; i < found_.size(); ++i) {
      if (found_[i]->version() != versions_[i]) differ("it wrote to a value that backward needs");
    }
    return std::move(found_);
  }

  std::uint64_t replayed(std::uint64_t value) override {
    // If the first run asked less often, the next step's numbers differ.
    if (next_replayed_ < log_.replayed.size()) value = log_.replayed[next_replayed_++];
    on_number(static_cast<double>(value));
    return value;
  }

  void on_result(const char* operation, const Var& result, Vars inputs, Vars saved) override {
    if (!is_step(result, saved) || is_done()) return;
    const std::int64_t step = steps();
    compare(operation, result, inputs, saved);
    while (!is_done() && wanted_[found_.size()].step == step) {
      const int index = wanted_[found_.size()].saved;
      found_.push_back((index == ValuePlace::result ? result : saved[index]).array().storage);
      versions_.push_back(found_.back()->version());
    }
    if (is_done() && may_throw_) throw Done{};
  }

  void on_node(const std::shared_ptr<Node>& /*node*/) override {}

  void on_read(Vars tensors) override {
    if (!is_done()) RunTrace::on_read(tensors);
  }

  void on_write(const char* operation, const Var& target, const Var& source) override {
    if (!is_done()) compare(operation, {}, {target, source}, {});
    if (is_inner(target.array()) || log_.outer_state.has_block(target.array().storage)) return;
    differ(concat(operation, " writes to a tensor that the first run left alone"));
  }

  void on_assign(const Var& state, const Var& value) override {
    if (!is_done()) compare("assignment", {}, {state, value}, {});
    if (is_inner(state.array()) || log_.outer_state.has_memory(state)) return;
    differ("it assigns to a tensor that the first run left alone");
  }

  std::shared_ptr<KeptResult> kept_result(const char* operation, Vars inputs) override {
    if (!is_done()) compare(operation, {}, inputs, {});
    if (next_result_ == log_.results.size()) differ(concat("it has a further ", operation));
    return log_.results[next_result_++];
  }

 private:
  bool is_done() const { return found_.size() == wanted_.size(); }

  std::uint64_t name_of_outer(const Var& x) override {
    const Storage& storage = *x.array().storage;
    const auto found = log_.outer_blocks.find(&storage);
    if (found == log_.outer_blocks.end() || found->second.storage.expired()) {
      differ(concat("it reads ", storage.label.empty() ? "a tensor" : "'" + storage.label + "'",
                    ", of shape ", x.shape(), ", which is new or has been assigned to since"));
    }
    if (storage.version() != found->second.version) {
      fail_changed_since_recompute(x.array(), "a captured tensor");
    }
    return found->second.name;
  }

  void compare(const char* operation, const Var& result, Vars inputs, Vars saved) {
    // The function may have caught the error of an earlier step.
    if (!difference_.empty()) differ(difference_);
    const RunStep& first = log_.steps[steps()];
    const std::string_view name = public_name(operation);
    if (name != first.operation)
      differ(concat("it called ", name, " in place of ", first.operation));
    const RunStep now = next_step(operation, result, inputs, saved);
    if (now.shape != first.shape) {
      differ(concat(name, " gave shape ", now.shape, " in place of ", first.shape));
    }
    if (now.numbers != first.numbers) differ(concat(name, " was given other numbers"));
    if (now.operands != first.operands) differ(concat(name, " was given other tensors"));
    if (now.values != first.values) differ(concat(name, " read or gave other values"));
  }

  [[noreturn]] void differ(const std::string& difference) {
    if (difference_.empty()) difference_ = difference;
    fail("recompute: the function did something else when backward ran it again: ", difference_,
         "; pass what changes between forward and backward as an argument, or capture it by value");
  }

  const RunLog& log_;
  const std::vector<ValuePlace> wanted_;
  const bool may_throw_;
  std::vector<std::shared_ptr<Storage>> found_;
  std::vector<std::uint64_t> versions_;  ///< Of each block when it was found.
  std::size_t next_replayed_ = 0;
  std::size_t next_result_ = 0;
  std::string difference_;
};

}  // namespace lockstep::detail
