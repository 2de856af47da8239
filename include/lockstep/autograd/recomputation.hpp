#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "lockstep/autograd/first_run.hpp"
#include "lockstep/autograd/forward_state.hpp"
#include "lockstep/autograd/kept_call.hpp"
#include "lockstep/autograd/local_references.hpp"
#include "lockstep/autograd/rerun.hpp"
#include "lockstep/autograd/stand_in.hpp"

// The first run of a recomputed function builds the graph as any code does, while a `FirstRun`
// logs it. When the function returns, its nodes let go of the values that it made. The first
// derivative that needs one starts a `Rerun`, which only supplies values: its own graph is thrown
// away. So backward runs the same nodes in the same order as without recomputation.
//
// A rerun takes random draws, training modes and the results of collectives from the log. It meets
// no other replica, so each replica reruns when it needs to, and only as far as it needs to.
namespace lockstep::detail {

/// One call of `recompute`. The values that it has dropped own it.
class Recomputation : public std::enable_shared_from_this<Recomputation> {
 public:
  explicit Recomputation(std::unique_ptr<KeptCall> call)
      : call_(std::move(call)), references_(call_->plain_bytes()) {
    // An observer may disturb the values, and atomics may round differently each time.
    if (modes().allow_nondeterministic || operation_observer() != nullptr) return;
    log_.compared = modes().detect_anomaly ? ComparedValues::all : ComparedValues::raw;
  }

  /// `function` runs the original of the kept call, whose tensors are `callers_handles`.
  void run_first(const std::vector<Var*>& callers_handles, const std::function<void()>& function) {
    const std::vector<Var> arguments =
        take_arguments({callers_handles.begin(), callers_handles.end()});
    // To an enclosing run, the arguments are saved values like any other.
    if (RecomputeObserver* outer = recompute_observer()) {
      outer->on_result("recompute", {}, {}, arguments);
      outer->on_node(arguments_);
    }
    FirstRun run(log_, arguments);
    argument_names_ = run.argument_names();
    {
      const Scoped<Replay*> logged(context().replay, &run);
      function();
    }
    for (const FirstRun::Saved& value : run.saved_values()) drop(value);
    for (const std::shared_ptr<KeptResult>& result : log_.results) {
      for (const Var& x : result->tensors) {
        if (x.defined()) result_marks_.emplace_back(x.array().storage, true);
      }
    }
    std::ranges::sort(dropped_, {}, [](const auto& entry) { return entry.first.step; });
  }

 private:
  struct Dropped final : SavedSource {
    Dropped(std::shared_ptr<Recomputation> maker, const Array& array)
        : owner(std::move(maker)), view(array), offset(byte_offset(array)) {}

    Array values(bool keeps_graph) override {
      const std::lock_guard lock(owner->mutex_);
      if (storage == nullptr) owner->rerun(keeps_graph);
      Array array{view, storage};
      array.data = static_cast<std::byte*>(storage->data()) + offset;
      return array;
    }
    void after_use() override {
      const std::lock_guard lock(owner->mutex_);
      if (owner->call_ == nullptr) return;
      mark = SavedMark();
      storage = nullptr;
    }

    std::shared_ptr<Recomputation> owner;
    View view;
    std::ptrdiff_t offset;
    std::shared_ptr<Storage> storage;  ///< Null until a rerun.
    SavedMark mark;
  };

  /// Moves the kept call's tensors to `arguments_`, leaves stand-ins without memory, and returns
  /// the tensors. A tuple of references has the caller's own handles, which stay as they are.
  std::vector<Var> take_arguments(const std::set<Var*>& callers_handles) {
    std::vector<Var> arguments;
    std::map<const Variable*, std::size_t> indices;
    for (Var* handle : call_->tensors()) {
      if ((*handle)->role != Role::value || callers_handles.contains(handle)) continue;
      const auto [entry, is_new] = indices.try_emplace(handle->identity(), arguments.size());
      if (is_new) {
        const Var& x = arguments.emplace_back(*handle);
        SavedVariable& saved = arguments_->saved.emplace_back();
        saved.array = x.array();
        saved.version = x.array().storage->version();
        saved.mark = mark_of(x, true);
        stand_ins_.push_back(stand_in(x, {}));
      }
      *handle = stand_ins_[entry->second];
    }
    return arguments;
  }

  /// Releases a saved value, which a rerun will supply. The node keeps one that the function wrote
  /// to after it was saved, so that backward behaves as it would without `recompute`. One that a
  /// nested call has released is left to that call.
  void drop(const FirstRun::Saved& value) {
    const std::shared_ptr<Node> node = value.node.lock();
    if (node == nullptr || value.index >= node->saved.size()) return;
    SavedVariable& saved = node->saved[value.index];
    if (dynamic_cast<const Dropped*>(saved.source.get()) != nullptr) return;
    const Array array = saved.source != nullptr ? saved.source->values(true) : saved.array;
    if (array.storage == nullptr || array.storage != value.storage.lock()) return;
    if (array.storage->version() != saved.version) return;
    const auto dropped = std::make_shared<Dropped>(shared_from_this(), array);
    dropped_.emplace_back(value.place, dropped);
    saved.source = dropped;
    saved.mark = SavedMark();
    saved.array = {};
  }

  /// Brings back every dropped value that a node still holds.
  void rerun(bool keeps_graph) {
    references_.check_alive();
    std::vector<std::shared_ptr<Dropped>> missing;
    std::vector<ValuePlace> places;
    for (const auto& [place, weak] : dropped_) {
      std::shared_ptr<Dropped> value = weak.lock();
      if (value == nullptr || value->storage != nullptr) continue;
      missing.push_back(std::move(value));
      places.push_back(place);
    }
    std::vector<Array> arguments;
    for (const SavedVariable& saved : arguments_->saved) {
      arguments.push_back(saved.source != nullptr ? saved.source->values(keeps_graph)
                                                  : saved.array);
      if (saved.source != nullptr && keeps_graph) saved.source->after_use();
    }
    Rerun run(log_, std::move(places), !call_->is_noexcept());
    log_.outer_state.rewound([&] { state_.run(run, [&] { call_again(run, arguments); }); });
    std::vector<std::shared_ptr<Storage>> values = run.take_values();
    for (std::size_t i = 0; i < missing.size(); ++i) {
      missing[i]->mark = SavedMark(values[i], true);
      missing[i]->storage = std::move(values[i]);
    }
    if (keeps_graph) return;
    // A node that backward does not reach must not keep the module's earlier members alive.
    call_ = nullptr;
    arguments_ = nullptr;
    log_ = RunLog{};
    result_marks_.clear();
  }

  void call_again(Rerun& run, const std::vector<Array>& arguments) const {
    std::map<const Variable*, Var> replacements;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const SavedVariable& saved = arguments_->saved[i];
      if (saved.source == nullptr && saved.array.storage->version() != saved.version) {
        fail_changed_since_recompute(saved.array, "an argument");
      }
      const Var x = stand_in(stand_ins_[i], arguments[i]);
      replacements.emplace(stand_ins_[i].identity(), x);
      run.add_argument(x, argument_names_[i]);
    }
    const std::unique_ptr<KeptCall> call = call_->copy();
    for (Var* handle : call->tensors()) {
      const auto found = replacements.find(handle->identity());
      if (found != replacements.end()) *handle = found->second;
    }
    try {
      call->run();
    } catch (const Rerun::Done&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  std::mutex mutex_;  ///< Several threads may differentiate a retained graph.
  std::unique_ptr<KeptCall> call_;
  LocalReferences references_;
  ForwardState state_;
  RunLog log_;
  std::vector<SavedMark> result_marks_;  ///< For the results that the log keeps.
  /// A node outside the graph, which saves the arguments. The next two lists are in its order.
  std::shared_ptr<Node> arguments_ = std::make_shared<Node>();
  std::vector<Var> stand_ins_;
  std::vector<std::uint64_t> argument_names_;
  std::vector<std::pair<ValuePlace, std::weak_ptr<Dropped>>> dropped_;
};

}  // namespace lockstep::detail
