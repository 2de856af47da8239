#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/nn/computed_weight.hpp"

namespace lockstep {
namespace detail {

/// Returns the norms of `v` over all dimensions but `dim`, in the shape of `weight_g`.
Var initial_magnitudes(const Var& v, std::optional<std::int64_t> dim);

Var with_magnitudes(const Var& v, const Var& g, std::optional<std::int64_t> dim);

}  // namespace detail

namespace nn {

/// The options of `WeightNorm`.
struct WeightNormOptions {
  std::string name = "weight";  ///< The weight's key in the layer.
  /// Each index of this dimension has a norm of its own. With none, or with -1 as in PyTorch, there
  /// is one norm.
  std::optional<std::int64_t> dim = 0;
  /// Chooses the keys of PyTorch's `parametrizations.weight_norm` over `weight_g` and `weight_v`.
  bool parametrizations = false;
};

/// Runs a layer with the weight `g * v / norm(v)`. The layer's own parameter is `v`, and `g` starts
/// as its norm, so the layer starts as it was. Initialise the layer before wrapping it. It is
/// called as the layer is, and files of both of PyTorch's forms load. Each call runs a copy of the
/// layer, so what its `forward` stores in plain members is lost; wrap the inner layer instead.
template <Module Layer>
struct WeightNorm : detail::WithComputedWeight<Layer> {
  /// The layer's element type.
  using Real = typename detail::ParameterOf<Layer>::value_type;

  explicit WeightNorm(Layer wrapped, const WeightNormOptions& settings = {})
      : detail::WithComputedWeight<Layer>("weight_norm", std::move(wrapped), settings.name),
        options(settings),
        weight_g(detail::typed<Real>(detail::initial_magnitudes(this->original(), options.dim))) {
    weight_g.requires_grad(this->original().requires_grad());
  }

  /// Returns the weight that the layer runs with.
  Tensor<Real> weight() const {
    return detail::typed<Real>(
        detail::with_magnitudes(this->original(), detail::var(weight_g), options.dim));
  }

  template <class... Arguments>
  detail::ForwardResult<Layer, Arguments...> forward(Arguments&&... arguments) const {
    return this->run_with(weight(), is_training(), std::forward<Arguments>(arguments)...);
  }

  WeightNormOptions options;  ///< As given to the constructor.
  Parameter<Real> weight_g;   ///< The norms that the weight is given.

  void lockstep_list(detail::Inventory& inventory, const std::string& prefix) {
    const std::string stem = detail::key_stem(prefix, options.name, options.parametrizations);
    inventory.add(stem + (options.parametrizations ? "original0" : "g"), weight_g);
    this->list_layer(inventory, prefix, stem + (options.parametrizations ? "original1" : "v"));
  }
  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

namespace utils {

/// Wraps a layer in a `WeightNorm`. The keys `weight_g` and `weight_v` take the place of `weight`.
/// ```cpp
/// auto normed = ls::nn::utils::weight_norm(ls::nn::Linear<float>(20, 40));
/// ```
template <Module Layer>
WeightNorm<Layer> weight_norm(Layer layer, const WeightNormOptions& options = {}) {
  return WeightNorm<Layer>(std::move(layer), options);
}

/// Returns a clone of the plain layer that holds the computed weight.
template <class Layer>
Layer remove_weight_norm(const WeightNorm<Layer>& normed) {
  return normed.clone_of_layer(normed.weight(), normed.is_training());
}

namespace parametrizations {

/// Wraps a layer with the keys of PyTorch's function of this name. They are
/// `parametrizations.weight.original0` and `parametrizations.weight.original1`.
template <Module Layer>
WeightNorm<Layer> weight_norm(Layer layer, WeightNormOptions options = {}) {
  options.parametrizations = true;
  return WeightNorm<Layer>(std::move(layer), options);
}

}  // namespace parametrizations
}  // namespace utils
}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/weight_norm-inl.hpp"
#endif
