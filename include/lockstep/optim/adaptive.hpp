#pragma once

#include <optional>

#include "lockstep/optim/optimizer.hpp"

// The optimizers, other than Adam, that scale each element's step by its past gradients. In all
// three, `skip_nonfinite` is as in `SGDOptions`, and an option that a group leaves out has the
// value that the optimizer was given.
namespace lockstep::optim {

/// The options of `RMSprop`. No number may be negative.
struct RMSpropOptions {
  /// The learning rate.
  double lr = 1e-2;
  /// The old value's weight in the running mean of the squares.
  double alpha = 0.99;
  /// Is added to the denominator, after the root.
  double eps = 1e-8;
  /// This times the weight is added to the gradient.
  double weight_decay = 0;
  /// The part of the last step that is added to the next.
  double momentum = 0;
  bool centered = false;  ///< Divides by the gradient's deviation from its running mean.
  /// Climbs the gradient.
  bool maximize = false;
  /// As in `SGDOptions`.
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

/// An option that a group leaves out has the value that the optimizer was given.
struct RMSpropGroupOptions {
  /// `lr`, `alpha`, `eps`, `weight_decay`, `momentum`, `centered` and `maximize` are as in
  /// `RMSpropOptions`.
  std::optional<double> lr{};
  std::optional<double> alpha{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<double> momentum{};
  std::optional<bool> centered{};
  std::optional<bool> maximize{};
};

/// Divides each gradient by the root of a running mean of its squares.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const ParameterList& parameters, const RMSpropOptions& options = {});
  /// Adds further parameters, as a group with its own options.
  void add_group(const ParameterList& parameters, const RMSpropGroupOptions& options = {});

 private:
  RMSpropOptions defaults_;
};

/// The options of `Adagrad`. No number may be negative.
struct AdagradOptions {
  /// The learning rate.
  double lr = 1e-2;
  /// Step `n` has the rate `lr / (1 + (n - 1) * lr_decay)`.
  double lr_decay = 0;
  /// This times the weight is added to the gradient.
  double weight_decay = 0;
  /// The value at which the sum of the squares starts.
  double initial_accumulator_value = 0;
  /// Is added to the denominator, after the root.
  double eps = 1e-10;
  /// Climbs the gradient.
  bool maximize = false;
  /// As in `SGDOptions`.
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

/// An option that a group leaves out has the value that the optimizer was given.
struct AdagradGroupOptions {
  /// `lr`, `lr_decay`, `weight_decay`, `initial_accumulator_value`, `eps` and `maximize` are as in
  /// `AdagradOptions`.
  std::optional<double> lr{};
  std::optional<double> lr_decay{};
  std::optional<double> weight_decay{};
  std::optional<double> initial_accumulator_value{};
  std::optional<double> eps{};
  std::optional<bool> maximize{};
};

/// Divides each gradient by the root of the sum of all its squares so far.
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const ParameterList& parameters, const AdagradOptions& options = {});
  /// Adds further parameters, as a group with its own options.
  void add_group(const ParameterList& parameters, const AdagradGroupOptions& options = {});

 private:
  AdagradOptions defaults_;
};

/// The options of `Adadelta`. No number may be negative.
struct AdadeltaOptions {
  /// The learning rate.
  double lr = 1;
  /// The old value's weight in the running means of the squared gradients and steps.
  double rho = 0.9;
  /// Is added to both means, before their roots are taken.
  double eps = 1e-6;
  /// This times the weight is added to the gradient.
  double weight_decay = 0;
  /// Climbs the gradient.
  bool maximize = false;
  /// As in `SGDOptions`.
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

/// An option that a group leaves out has the value that the optimizer was given.
struct AdadeltaGroupOptions {
  /// `lr`, `rho`, `eps`, `weight_decay` and `maximize` are as in `AdadeltaOptions`.
  std::optional<double> lr{};
  std::optional<double> rho{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<bool> maximize{};
};

/// Scales each gradient by the ratio of its recent steps' size to its recent gradients'.
class Adadelta : public Optimizer {
 public:
  explicit Adadelta(const ParameterList& parameters, const AdadeltaOptions& options = {});
  /// Adds further parameters, as a group with its own options.
  void add_group(const ParameterList& parameters, const AdadeltaGroupOptions& options = {});

 private:
  AdadeltaOptions defaults_;
};

}  // namespace lockstep::optim

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/adaptive-inl.hpp"
#endif
