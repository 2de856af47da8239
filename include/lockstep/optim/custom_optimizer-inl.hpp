#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/optim/custom_optimizer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE double UpdateOperands::setting(std::string_view name) const {
  if (name == "lr") return settings->lr;
  for (const Settings::Entry& entry : settings->others) {
    if (entry.name == name) return std::get<double>(entry.value);
  }
  fail(optimizer, ": there is no hyperparameter '", name, "'; add it to the optimizer's defaults");
}

LOCKSTEP_INLINE std::size_t UpdateOperands::state_index(std::string_view name) const {
  for (std::size_t i = 0; i < state_names->size(); ++i) {
    if ((*state_names)[i] == name) return i;
  }
  fail(optimizer, ": there is no state '", name, "'; add it to the option .state");
}

/// Calls a user's function for each shard. Where the device may skip the step, the function works
/// on copies, which the device then takes or leaves. Elsewhere it writes in place.
class CustomMethod final : public UpdateMethod {
 public:
  CustomMethod(std::string optimizer, optim::Hyperparameters settings,
               const optim::CustomOptimizerOptions& options,
               std::function<bool(UpdateOperands&)> function)
      : UpdateMethod(options.state),
        name(std::move(optimizer)),
        defaults(std::move(settings)),
        is_elementwise_(options.is_elementwise),
        function_(std::move(function)) {}

  const std::string name;
  const optim::Hyperparameters defaults;

  bool is_elementwise() const override { return is_elementwise_; }
  bool calls_operations() const override { return true; }

  void update(const Settings& settings, std::span<const ParameterShard> shards,
              const Array& skip_flag) const override {
    const NoGrad no_grad;
    const DType dtype = shards.front().gradient.dtype;
    const Array skips_reals = condition(skip_flag, dtype);
    const Array skips_count = condition(skip_flag, DType::int64);
    for (const auto& [weight, gradient, state] : shards) {
      const Array steps = empty_array_like(state->steps, DType::int64);
      map_into<math::Add>(steps, state->steps, Scalar(1));
      if (is_elementwise_ && weight.numel() == 0) {
        commit(state->steps, steps, skips_count);
        continue;
      }
      std::vector<Array> targets = state->arrays;
      targets.push_back(state->master.defined() ? state->master : weight);
      UpdateOperands operands{name.c_str(),         &settings,
                              &state_names(),       {},
                              Var(shown(gradient)), Var(converted(steps, steps.strides, dtype))};
      for (Array& target : targets) {
        target = shown(target);
        operands.written.emplace_back(skip_flag.defined() ? cloned(target) : target);
      }
      if (!function_(operands)) {
        fail(name, ": the function does not take the ", dtype, " tensors of '",
             weight.storage->label, "'; declare its parameter as auto&");
      }
      const std::vector<Array> results = checked_results(operands, targets, weight);
      for (std::size_t i = 0; i < targets.size(); ++i) commit(targets[i], results[i], skips_reals);
      commit(state->steps, steps, skips_count);
      if (state->master.defined()) copy_array(weight, state->master);
    }
  }

 private:
  /// An elementwise function always gets flat tensors, so that it cannot come to rely on a shape.
  Array shown(const Array& array) const {
    return is_elementwise_ ? relabelled(array, array.numel()) : array;
  }

  /// Returns the skip flag as a 0 or 1 of the given type, or nothing if there is no flag.
  static Array condition(const Array& skip_flag, DType dtype) {
    if (!skip_flag.defined()) return {};
    const Array is_set = empty_array({}, DType::boolean, skip_flag.device());
    map_into<math::NotEqual>(is_set, relabelled(skip_flag, {}), Scalar(0));
    return converted(is_set, is_set.strides, dtype);
  }

  static bool is_same_view(const Array& a, const Array& b) {
    return a.data == b.data && a.strides == b.strides;
  }

  /// Returns what the function has left for each target. A result in a target's memory, as after
  /// `p.state("last") = p.weight`, is copied, since that target may be written first.
  std::vector<Array> checked_results(const UpdateOperands& operands,
                                     const std::vector<Array>& targets, const Array& weight) const {
    std::vector<Array> results;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Array& result = operands.written[i].array();
      if (result.shape != targets[i].shape || result.device() != weight.device()) {
        fail<ShapeError>(name, ": the ", i < state_names().size() ? state_names()[i] : "weight",
                         " of '", weight.storage->label, "' has shape ", targets[i].shape, " on ",
                         weight.device(), ", but was assigned ", result.shape, " on ",
                         result.device(), "; it must keep both");
      }
      const auto holds_result = [&](const Array& other) { return other.storage == result.storage; };
      const bool overlaps =
          !is_same_view(result, targets[i]) && std::ranges::any_of(targets, holds_result);
      results.push_back(overlaps ? cloned(result) : result);
    }
    return results;
  }

  static void commit(const Array& target, const Array& result, Array skips) {
    if (skips.defined()) {
      expand_view(skips, target.shape);
      map_into<math::Where>(target, skips, target, result);
    } else if (!is_same_view(result, target)) {
      copy_array(target, result);
    }
  }

  bool is_elementwise_;
  std::function<bool(UpdateOperands&)> function_;
};

}  // namespace lockstep::detail

namespace lockstep::optim {

LOCKSTEP_INLINE CustomOptimizer::CustomOptimizer(
    const std::string& name, const Hyperparameters& defaults, const CustomOptimizerOptions& options,
    std::function<bool(detail::UpdateOperands&)> update)
    : Optimizer("",
                std::make_shared<detail::CustomMethod>(name, defaults, options, std::move(update)),
                options.skip_nonfinite, options.sharded) {
  detail::OptimizerCore& core = *detail::core_of(*this);
  core.name = static_cast<const detail::CustomMethod&>(*core.method).name.c_str();
  if (!defaults.contains("lr")) {
    detail::fail(name, ": the defaults have no 'lr'; add it, since schedules work through it");
  }
  // Checkpoints use these names for their own keys.
  if (defaults.contains("initial_lr") || defaults.contains("lr_is_set")) {
    detail::fail(name, ": 'initial_lr' and 'lr_is_set' are taken; rename the hyperparameter");
  }
  for (const std::string& state : options.state) {
    if (state == "step" || state == "master" || state == "loaded" ||
        std::count(options.state.begin(), options.state.end(), state) > 1) {
      detail::fail(name, ": the name '", state, "' is taken; give each state its own, other than ",
                   "'step', 'master' and 'loaded'");
    }
  }
}

LOCKSTEP_INLINE void CustomOptimizer::add_group(const ParameterList& parameters,
                                                const Hyperparameters& settings) {
  detail::OptimizerCore& core = *detail::core_of(*this);
  Hyperparameters all = static_cast<const detail::CustomMethod&>(*core.method).defaults;
  for (const auto& [name, value] : settings) {
    if (!all.contains(name)) {
      detail::fail(core.name, ": the group sets '", name,
                   "', which is not a hyperparameter; add it ", "to the optimizer's defaults");
    }
    all[name] = value;
  }
  detail::Settings group{all["lr"]};
  detail::check_setting(core.name, "lr", group.lr);
  all.erase("lr");
  for (const auto& [name, value] : all) group.others.push_back({name, value});
  core.add_group(parameters, group);
}

LOCKSTEP_INLINE void CustomOptimizer::add_group(const ParameterList& parameters) {
  add_group(parameters, Hyperparameters());
}

}  // namespace lockstep::optim
