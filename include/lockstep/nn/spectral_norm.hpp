#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/nn/computed_weight.hpp"

namespace lockstep {
namespace nn {

/// The options of `SpectralNorm`.
struct SpectralNormOptions {
  std::string name = "weight";          ///< The weight's key in the layer.
  std::int64_t n_power_iterations = 1;  ///< How often a call in training improves the estimate.
  double eps = 1e-12;                   ///< The least length by which a singular vector is divided.
  /// The weight's dimension of outputs. The default is 0, or 1 for a transposed convolution.
  std::optional<std::int64_t> dim{};
  /// Follows PyTorch's `parametrizations.spectral_norm`, which has other keys than `weight_orig`,
  /// `weight_u` and `weight_v`, updates `u` before `v`, and starts with 15 iterations.
  bool parametrizations = false;
};

}  // namespace nn

namespace detail {

/// The estimates of a weight's first left and right singular vectors.
struct SingularVectors {
  Var u;
  Var v;
};

SingularVectors initial_singular_vectors(const Var& weight, const nn::SpectralNormOptions& options);

/// Throws if `input` shows that the layer is called once for each sample.
void check_spectral_norm_input(const Var& input);

/// With `iterates`, it first improves the vectors in place.
Var divided_by_spectral_norm(const Var& weight, const SingularVectors& buffers,
                             const nn::SpectralNormOptions& options, bool iterates);

}  // namespace detail

namespace nn {

/// Runs a layer with its weight divided by an estimate of that weight's greatest singular value.
/// Each call in training improves the estimate, so every replica must make the same calls. A call
/// for each sample of a vector is refused. It is called as the layer is, and files of both of
/// PyTorch's forms load. Initialise the layer before wrapping it. As with `WeightNorm`, what the
/// layer's `forward` stores in plain members is lost.
template <Module Layer>
class SpectralNorm : public detail::WithComputedWeight<Layer> {
 public:
  /// The layer's element type.
  using Real = typename detail::ParameterOf<Layer>::value_type;

  explicit SpectralNorm(Layer wrapped, const SpectralNormOptions& settings = {})
      : detail::WithComputedWeight<Layer>("spectral_norm", std::move(wrapped), settings.name),
        options(settings) {
    if constexpr (requires(Layer& own) { own.options.output_padding; })
      options.dim = options.dim.value_or(1);
    const detail::SingularVectors initial =
        detail::initial_singular_vectors(this->original(), options);
    weight_u = detail::typed<Real>(initial.u);
    weight_v = detail::typed<Real>(initial.v);
  }

  /// Returns the weight under the present estimate, which it leaves as it is.
  Tensor<Real> weight() const { return computed(false); }

  template <class... Arguments>
  detail::ForwardResult<Layer, Arguments...> forward(Arguments&&... arguments) const {
    if (is_training()) {
      const auto check = [](const AnyTensor& x) {
        detail::check_spectral_norm_input(detail::var(x));
      };
      (detail::read_tensors(arguments, check), ...);
    }
    return this->run_with(computed(is_training()), is_training(),
                          std::forward<Arguments>(arguments)...);
  }

  SpectralNormOptions options;  ///< As given to the constructor.
  /// `weight_u` and `weight_v` are the estimates of the left and the right singular vector.
  Buffer<Real> weight_u;
  Buffer<Real> weight_v;

  void lockstep_list(detail::Inventory& inventory, const std::string& prefix) {
    const std::string stem = detail::key_stem(prefix, options.name, options.parametrizations);
    this->list_layer(inventory, prefix, stem + (options.parametrizations ? "original" : "orig"));
    inventory.add(stem + (options.parametrizations ? "0._u" : "u"), weight_u);
    inventory.add(stem + (options.parametrizations ? "0._v" : "v"), weight_v);
  }
  LOCKSTEP_DETAIL_MODULE_INTERFACE

 private:
  Tensor<Real> computed(bool iterates) const {
    const detail::SingularVectors vectors{detail::var(weight_u), detail::var(weight_v)};
    return detail::typed<Real>(
        detail::divided_by_spectral_norm(this->original(), vectors, options, iterates));
  }
};

namespace utils {

/// Wraps a layer in a `SpectralNorm`. The keys `weight_orig`, `weight_u` and `weight_v` take the
/// place of `weight`.
template <Module Layer>
SpectralNorm<Layer> spectral_norm(Layer layer, const SpectralNormOptions& options = {}) {
  return SpectralNorm<Layer>(std::move(layer), options);
}

/// Returns a clone of the plain layer that holds the computed weight.
template <class Layer>
Layer remove_spectral_norm(const SpectralNorm<Layer>& normed) {
  return normed.clone_of_layer(normed.weight(), normed.is_training());
}

namespace parametrizations {

/// Wraps a layer with the keys and the steps of PyTorch's function of this name. The keys are
/// `parametrizations.weight.original`, `parametrizations.weight.0._u` and
/// `parametrizations.weight.0._v`.
template <Module Layer>
SpectralNorm<Layer> spectral_norm(Layer layer, SpectralNormOptions options = {}) {
  options.parametrizations = true;
  return SpectralNorm<Layer>(std::move(layer), options);
}

}  // namespace parametrizations
}  // namespace utils
}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/spectral_norm-inl.hpp"
#endif
