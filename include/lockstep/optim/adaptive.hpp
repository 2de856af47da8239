#pragma once

#include <optional>

#include "lockstep/optim/optimizer.hpp"

// The optimizers, other than Adam, that scale each element's step by its past gradients. In all
// three, `skip_nonfinite` is as in `SGDOptions`, and an option that a group leaves out has the
// value that the optimizer was given.
namespace lockstep::optim {

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;  ///< Divides by the gradient's deviation from its running mean.
  bool maximize = false;
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

struct RMSpropGroupOptions {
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
  void add_group(const ParameterList& parameters, const RMSpropGroupOptions& options = {});

 private:
  RMSpropOptions defaults_;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

struct AdagradGroupOptions {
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
  void add_group(const ParameterList& parameters, const AdagradGroupOptions& options = {});

 private:
  AdagradOptions defaults_;
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
  bool skip_nonfinite = false;
  bool sharded = false;  ///< Divides the state among the replicas, as in `SGDOptions`.
};

struct AdadeltaGroupOptions {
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
  void add_group(const ParameterList& parameters, const AdadeltaGroupOptions& options = {});

 private:
  AdadeltaOptions defaults_;
};

}  // namespace lockstep::optim

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/adaptive-inl.hpp"
#endif
