#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/observer.hpp"
#include "lockstep/distributed/grad.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/broadcast.hpp"
#include "lockstep/ops/regions.hpp"
#include "lockstep/parallel/check_interface.hpp"
#include "lockstep/parallel/check_noise.hpp"
#include "lockstep/parallel/check_trace.hpp"
#include "lockstep/replica/generator.hpp"
#include "lockstep/replica/parallel_apply.hpp"

// One run of a checked call, which leaves nothing changed.
namespace lockstep::detail {

/// What all trials of one check share.
struct TrialSettings {
  std::optional<Device> device{};  ///< By default that of the module, or of the first argument.
  std::int64_t dim = 0;
  Seconds timeout = default_timeout;
  RandomState random = random_state();
};

struct TrialPlan {
  std::vector<double> shares{1};  ///< One for each replica.
  std::optional<RoundingNoise> noise{};
  bool is_traced = false;  ///< Keeps every operation's value, and computes no gradient.
};

/// A result, a gradient, or a tensor of the module or of the arguments after the call.
struct TrialValue {
  enum Kind : std::uint8_t { result, gradient, state, unwritten_parameter };

  std::string name;
  Kind kind = result;
  Array array{};         ///< Undefined for a plain value.
  HostValues numbers{};  ///< Of a plain value.
  std::string text{};

  HostValues values() const { return array.defined() ? host_values(array) : numbers; }
};

struct TrialOutcome {
  std::string error{};           ///< Empty unless the call threw.
  std::string backward_error{};  ///< Empty unless the gradients could not be computed.
  std::int64_t rows = -1;        ///< The batch size, once the replicas have started.
  std::vector<TrialValue> values{};
  std::vector<OperationTrace> traces{};  ///< By rank.
  /// For each vector among the arguments that is split by entries, the shape of its first tensor.
  std::map<std::string, Shape> vectors{};
  /// Whether the function read rows that an earlier call left in a plain member or a capture.
  bool uses_earlier_rows = false;
};

/// Watches the replicas of a trial. They share ownership of it, since one may miss its deadline.
class TrialObserver final : public OperationObserver {
 public:
  explicit TrialObserver(const TrialPlan& plan)
      : noise_(plan.noise), traces_(plan.is_traced ? plan.shares.size() : 0) {}

  void on_result(const char* operation, const Var& result, Vars inputs, Vars saved) override {
    const std::lock_guard lock(mutex_);
    if (noise_ && !inputs.empty() && !result->is_view && !RoundingNoise::is_exact(operation)) {
      noise_->disturb(result);
    }
    if (!result->is_view) made_.insert(result.array().storage);
    for (const Var& input : inputs) {
      if (!input.defined()) continue;
      // The first use decides, since `along` may go on to make rows of a parameter.
      came_as_rows_.try_emplace(input.array().storage, input.sharding().kind == Sharding::shard);
    }
    if (OperationTrace* trace = own_trace()) trace->add(operation, result, inputs, saved);
  }

  void on_write(const char* operation, const Var& target, const Var& source) override {
    const std::lock_guard lock(mutex_);
    const Array& array = target.array();
    if (!made_.contains(array.storage)) {
      const Var root = target.root();
      writes_.push_back(
          {target, target.sharding(), array, cloned(array), root.edge(), root->graph_writes});
    }
    if (OperationTrace* trace = own_trace()) {
      trace->before_write(array);
      trace->add(operation, target, {target, source}, {});
    }
  }

  void on_argument(const Var& copy) {
    if (noise_) noise_->disturb(copy);
    made_.insert(copy.array().storage);
  }

  void on_begin(const Replica& replica) {
    const std::lock_guard lock(mutex_);
    rows_ = replica.batch.whole;
  }

  /// Call once the wrapper is gone. It undoes the writes to tensors that the trial did not make,
  /// such as plain members, which a copy of a module shares, and what the function captures.
  void finish(TrialOutcome& outcome) {
    const std::lock_guard lock(mutex_);
    outcome.rows = rows_;
    for (; !writes_.empty(); writes_.pop_back()) {
      const Write& write = writes_.back();
      for (OperationTrace& trace : traces_) trace.before_write(write.place);
      copy_array(write.place, write.before);
      write.target->sharding = write.sharding;
      const Var root = write.target.root();
      if (root->graph_writes != write.graph_writes) set_history(root, write.edge);
    }
    outcome.uses_earlier_rows = std::ranges::any_of(came_as_rows_, [&](const auto& entry) {
      const auto& [storage, is_rows] = entry;
      return is_rows && !storage.expired() && !made_.contains(storage);
    });
    outcome.traces = std::exchange(traces_, {});
  }

 private:
  struct Write {
    Var target;
    Sharding sharding;
    Array place;
    Array before;
    // These two are those of the target's base.
    Edge edge;
    std::uint64_t graph_writes;
  };

  OperationTrace* own_trace() {
    const Replica* replica = sharded_replica();
    if (traces_.empty() || replica == nullptr) return nullptr;
    return &traces_[replica->local_rank];
  }

  std::mutex mutex_;
  std::optional<RoundingNoise> noise_;
  std::vector<OperationTrace> traces_;
  std::int64_t rows_ = -1;
  std::set<std::weak_ptr<Storage>, std::owner_less<>> made_;
  std::map<std::weak_ptr<Storage>, bool, std::owner_less<>> came_as_rows_;
  std::vector<Write> writes_;
};

class TrialRun final : public Trial {
 public:
  /// Runs the call. The outcome holds any error but a lack of memory, which is thrown.
  static TrialOutcome of(const CheckedCall& call, const TrialSettings& settings,
                         const TrialPlan& plan) {
    const Generators::Scope generator(settings.random);
    // These modes would only blur the comparison, or time kernels for shapes that never recur.
    Modes exact = modes();
    exact.allow_tf32 = exact.time_convolutions = exact.allow_nondeterministic = false;
    const Scoped own_modes(modes(), exact);
    TrialRun trial(settings, plan);
    try {
      call.run(call.closure, trial);
    } catch (const OutOfMemory&) {
      trial.observer_->finish(trial.outcome_);
      throw;
    } catch (const Error& error) {
      trial.outcome_.error = error.what();
    }
    trial.results_.clear();
    trial.observer_->finish(trial.outcome_);
    return std::move(trial.outcome_);
  }

  void add_tensor(const std::string& name, Var& x) override {
    if (!x.defined()) return;
    if (has_begun_) {
      outcome_.values.push_back({.name = name, .array = cloned(x.array())});
      if (x.requires_grad()) results_.emplace_back(name, x);
      return;
    }
    if (!last_vector_.empty() && name.starts_with(last_vector_ + "[") &&
        !x.sharding().is_explicit) {
      outcome_.vectors.try_emplace(last_vector_, x.shape());
    }
    const Var copy(cloned(x.array()), x.sharding());
    observer_->on_argument(copy);
    if (x.requires_grad()) set_requires_grad(copy, true);
    x = arguments_.emplace_back(name, copy).second;
  }

  void add_number(const std::string& name, double value, DType dtype) override {
    if (!has_begun_) return;
    HostValues& numbers = plain_result(name).numbers;
    numbers.elements.push_back(value);
    numbers.shape = Shape(numbers.elements.size());
    numbers.dtype = dtype;
  }

  void add_text(const std::string& name, std::string_view text) override {
    if (!has_begun_) return;
    std::string& all = plain_result(name).text;
    all += concat(all.empty() ? "\"" : ", \"", text, "\"");
  }

  void add_vector(const std::string& name) override {
    if (last_vector_.empty() || !name.starts_with(last_vector_ + "[")) last_vector_ = name;
  }

  DataParallelOptions options_for(const Inventory& module) override {
    device_ = settings_.device          ? *settings_.device
              : !module.tensors.empty() ? module.tensors.front().handle->device()
              : !arguments_.empty()     ? arguments_.front().second.device()
                                        : Device();
    return DataParallelOptions{.devices = std::vector(plan_.shares.size(), device_),
                               .dim = settings_.dim,
                               .shares = plan_.shares,
                               .timeout = settings_.timeout};
  }

  void begin(DataParallelImpl& wrapper) override {
    has_begun_ = true;
    wrapper.run_through([observer = observer_](Replica& replica, const ParallelApply::Work& work) {
      observer->on_begin(replica);
      const Scoped<OperationObserver*> observing(operation_observer(), observer.get());
      work(replica);
    });
  }

  void end(const Inventory& first_replica) override {
    queue_of(device_).synchronize();  // A GPU reports a bad index only here.
    if (plan_.is_traced) return;
    add_gradients(first_replica);
    for (const auto& [name, handle] : first_replica.distinct(Role::buffer)) {
      add_state(concat("buffer '", name, "'"), cloned(handle->array()));
    }
    for (const auto& [name, handle] : first_replica.distinct(Role::parameter)) {
      const Array& array = handle->array();
      const bool is_written = array.storage->version() != 0 || array.storage->is_exposed();
      add_state(concat("parameter '", name, "'"), is_written ? cloned(array) : array,
                is_written ? TrialValue::state : TrialValue::unwritten_parameter);
    }
    for (const auto& [name, argument] : arguments_) add_state(name, argument.array());
  }

 private:
  using Named = std::vector<std::pair<std::string, Var>>;

  TrialRun(const TrialSettings& settings, const TrialPlan& plan)
      : settings_(settings), plan_(plan), observer_(std::make_shared<TrialObserver>(plan)) {}

  TrialValue& plain_result(const std::string& name) {
    std::vector<TrialValue>& values = outcome_.values;
    if (values.empty() || values.back().name != name) values.push_back({.name = name});
    return values.back();
  }

  void add_state(const std::string& name, Array array, TrialValue::Kind kind = TrialValue::state) {
    outcome_.values.push_back({name + " after the call", kind, std::move(array)});
  }

  /// Returns a sum of all results' elements, with weights that depend only on each one's name and
  /// position. Equal weights would give a softmax or a batch norm no gradient.
  Var weighted_results() const {
    Var total;
    for (const auto& [name, result] : results_) {
      const Var weights(empty_array(result.shape(), wide(result.dtype()), result.device()));
      const Array& array = weights.array();
      if (array.numel() > 0) {
        array.queue().random(array, Draw{.shift = 0.25, .seed = std::hash<std::string>()(name)});
      }
      const Var term = cast(sum(mul(widened(result), weights)), DType::float64);
      total = total.defined() ? add(total, term) : term;
    }
    return total;
  }

  /// This uses `grad`, because `backward` would add to the gradients of what the function captures.
  void add_gradients(const Inventory& first_replica) {
    if (results_.empty() || !modes().record_graph) return;
    std::vector<std::string> names;
    std::vector<Var> leaves;
    const auto add_leaf = [&](const std::string& name, const Var& x) {
      if (!x.requires_grad()) return;
      names.push_back("the gradient of " + name);
      leaves.push_back(x);
    };
    for (const auto& [name, handle] : first_replica.distinct(Role::parameter)) {
      add_leaf(concat("'", name, "'"), *handle);
    }
    for (const auto& [name, argument] : arguments_) add_leaf(name, argument);
    std::vector<Var> gradients;
    try {
      const Var total = weighted_results();
      const Scoped<OperationObserver*> observing(operation_observer(),
                                                 plan_.noise ? observer_.get() : nullptr);
      gradients = grad(total, leaves, {}, GradOptions{.allow_unused = true});
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      outcome_.backward_error = error.what();
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Var& x = leaves[i];
      const Array values = gradients[i].defined() ? gradients[i].array()
                                                  : full_array(x.shape(), 0, x.dtype(), x.device());
      outcome_.values.push_back({names[i], TrialValue::gradient, values});
    }
  }

  const TrialSettings& settings_;
  const TrialPlan& plan_;
  std::shared_ptr<TrialObserver> observer_;
  Device device_;
  bool has_begun_ = false;
  std::string last_vector_;
  Named arguments_;
  Named results_;  ///< Those that have a gradient.
  TrialOutcome outcome_;
};

}  // namespace lockstep::detail
