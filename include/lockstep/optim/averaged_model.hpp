#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "lockstep/nn/module.hpp"

namespace lockstep {
namespace optim {

/// The options of `AveragedModel`.
struct AveragedModelOptions {
  /// The weight of the old average in each update, from 0 to 1, such as 0.999. Without it, all
  /// updates count equally, as in stochastic weight averaging.
  std::optional<double> decay{};
  /// Whether real buffers are averaged too. Otherwise each update copies them, as it does integers.
  bool use_buffers = false;
};

template <class M>
class AveragedModel;

}  // namespace optim

namespace detail {

/// All of `AveragedModel` that does not depend on the module's type. `own` lists its module.
class WeightAverage {
 public:
  WeightAverage(const Inventory& own, const optim::AveragedModelOptions& options);

  void update(const Inventory& own, const Inventory& model, std::optional<double> decay);
  /// Adds the master weights to the list, which then has all tensors that a checkpoint keeps.
  Inventory with_masters(Inventory own);

  std::int64_t count = 0;

 private:
  struct Masters;

  bool is_averaged(const Var& state) const;
  void refresh_masters(const Inventory& own);

  optim::AveragedModelOptions options_;
  std::shared_ptr<Masters> masters_;
};

/// Returns a module itself, or the one in a wrapper.
template <class Model>
const auto& bare_module(const Model& model) {
  if constexpr (Module<Model>) {
    return model;
  } else {
    return model.module();
  }
}

template <class M>
WeightAverage& average_of(const optim::AveragedModel<M>& model) {
  return const_cast<WeightAverage&>(model.average_);
}

}  // namespace detail

namespace optim {

/// A frozen copy of a module whose weights are a running average of the module's. It is a
/// checkpoint's part, and `save` writes it with the module's own keys. The average of 16-bit
/// weights is kept in float. A call runs the copy.
/// ```cpp
/// ls::optim::AveragedModel average(net, {.decay = 0.999});
/// average.update_parameters(net);
/// ```
template <class M>
class AveragedModel {
 public:
  /// `model` is an M, or a `DataParallel` of one. The copy is on its first device.
  template <class Model>
  explicit AveragedModel(const Model& model, const AveragedModelOptions& options = {})
      : module_(lockstep::clone(detail::bare_module(model))),
        average_(detail::inventory_of(module_), options) {}
  AveragedModel(const AveragedModel&) = delete;
  AveragedModel& operator=(const AveragedModel&) = delete;
  AveragedModel(AveragedModel&&) = default;
  AveragedModel& operator=(AveragedModel&&) = default;
  ~AveragedModel() = default;

  /// Takes the model's present weights into the average. The first call copies them. `decay`
  /// replaces the option for this call, as in a warm-up.
  template <class Model>
  void update_parameters(const Model& model, std::optional<double> decay = {}) {
    average_.update(detail::inventory_of(module_), detail::inventory_of(detail::bare_module(model)),
                    decay);
  }
  /// Returns how many updates there have been.
  std::int64_t n_averaged() const { return average_.count; }

  /// Returns the copy. A `DataParallel` of this module shares its weights, and so follows later
  /// updates.
  M& module() { return module_; }
  const M& module() const { return module_; }

  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    return module_(std::forward<Arguments>(arguments)...);
  }

 private:
  friend detail::WeightAverage& detail::average_of<M>(const AveragedModel& model);

  M module_;
  detail::WeightAverage average_;
};

template <class Model>
AveragedModel(const Model& model, const AveragedModelOptions& = {})
    -> AveragedModel<std::remove_cvref_t<decltype(detail::bare_module(model))>>;

}  // namespace optim
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/averaged_model-inl.hpp"
#endif
