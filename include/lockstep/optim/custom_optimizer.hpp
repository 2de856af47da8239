#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/optim/optimizer.hpp"

namespace lockstep {
namespace detail {

/// The untyped arguments of one call of a user's update function.
struct UpdateOperands {
  const char* optimizer;
  const Settings* settings;
  const std::vector<std::string>* state_names;
  std::vector<Var> written;  ///< The state, in the order of its names, and then the weight.
  Var grad;
  Var step;

  /// These throw if there is no such name.
  double setting(std::string_view name) const;
  std::size_t state_index(std::string_view name) const;
};

}  // namespace detail

namespace optim {

/// One parameter in one step of a `CustomOptimizer`. T is the parameter's type, or float if that is
/// 16-bit reals. The weight and the state may be written in place or assigned to.
template <class T>
class ParameterUpdate {
 public:
  ParameterUpdate(const ParameterUpdate&) = delete;  // Assignments to a copy would be lost.
  ParameterUpdate& operator=(const ParameterUpdate&) = delete;
  ~ParameterUpdate() = default;

  Tensor<T> weight;      ///< For a 16-bit parameter, its master weights.
  const Tensor<T> grad;  ///< The whole batch's gradient, with the weight's shape.
  /// One number: 1 in the parameter's first step, and one more in each that is not skipped. It is a
  /// tensor because only the device knows whether it has skipped a step.
  const Tensor<T> step;

  /// Returns one of the tensors named in `.state`, which have the weight's shape and start as
  /// zeros.
  Tensor<T>& state(std::string_view name) { return state_[operands_->state_index(name)]; }
  /// Returns a hyperparameter of the parameter's group, such as `p["lr"]`.
  double operator[](std::string_view name) const { return operands_->setting(name); }

 private:
  friend class CustomOptimizer;

  explicit ParameterUpdate(const detail::UpdateOperands& operands)
      : weight(detail::typed<T>(operands.written.back())),
        grad(detail::typed<T>(operands.grad)),
        step(detail::typed<T>(operands.step)),
        operands_(&operands),
        state_(detail::typed_list<T>(operands.written)) {}

  const detail::UpdateOperands* operands_;
  std::vector<Tensor<T>> state_;  ///< Laid out as `UpdateOperands::written`; the last is unused.
};

/// Numbers by name, as in `{{"lr", 0.1}, {"momentum", 0.9}}`.
using Hyperparameters = std::map<std::string, double>;

/// The options of `CustomOptimizer`.
struct CustomOptimizerOptions {
  std::vector<std::string> state{};  ///< The names of the tensors kept for each parameter.
  /// Promises that each element's update depends on that element alone, and draws no random number.
  /// The function then gets one-dimensional tensors, which may be any stretch of a parameter.
  bool is_elementwise = false;
  bool skip_nonfinite = false;  ///< As in `SGDOptions`.
  /// Divides the state among the replicas, as in `SGDOptions`. It needs `is_elementwise`.
  bool sharded = false;
};

/// An optimizer whose arithmetic is a function of the user's, written with tensor operations. It
/// has groups, schedules, master weights, skipped steps and checkpoints, as the others do. See
/// docs/optimizers.md#your-own-optimizer.
class CustomOptimizer : public Optimizer {
 public:
  /// `name` appears in errors and checkpoints, and `defaults` must include "lr". A step calls
  /// `update(ParameterUpdate<T>&)` under `NoGrad` for each parameter that has a gradient. Replicas
  /// call it at the same time, so it must keep all its state in its argument.
  template <class Update>
  CustomOptimizer(const std::string& name, const ParameterList& parameters,
                  const Hyperparameters& defaults, Update update,
                  const CustomOptimizerOptions& options = {})
      : CustomOptimizer(
            name, defaults, options, [own = std::move(update)](detail::UpdateOperands& operands) {
              return operands.grad.dtype() == DType::float64 ? call<double>(own, operands)
                                                             : call<float>(own, operands);
            }) {
    add_group(parameters);
  }

  /// Adds further parameters as a group. A hyperparameter that `settings` leaves out has the value
  /// that the optimizer was given.
  void add_group(const ParameterList& parameters, const Hyperparameters& settings);
  void add_group(const ParameterList& parameters);

 private:
  CustomOptimizer(const std::string& name, const Hyperparameters& defaults,
                  const CustomOptimizerOptions& options,
                  std::function<bool(detail::UpdateOperands&)> update);

  /// Returns false if the function does not take tensors of T.
  template <class T, class Update>
  static bool call([[maybe_unused]] const Update& update,
                   [[maybe_unused]] detail::UpdateOperands& operands) {
    static_assert(
        std::is_invocable_v<const Update&, ParameterUpdate<float>&> ||
            std::is_invocable_v<const Update&, ParameterUpdate<double>&>,
        "lockstep: an optimizer's function takes auto& or ParameterUpdate<T>&, and is not "
        "mutable; keep its state in p.state(name)");
    if constexpr (std::is_invocable_v<const Update&, ParameterUpdate<T>&>) {
      ParameterUpdate<T> parameter(operands);
      update(parameter);
      operands.written = detail::vars_of(parameter.state_);
      operands.written.back() = detail::var(parameter.weight);
    }
    return std::is_invocable_v<const Update&, ParameterUpdate<T>&>;
  }
};

}  // namespace optim
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/custom_optimizer-inl.hpp"
#endif
