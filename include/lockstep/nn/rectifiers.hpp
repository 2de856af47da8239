#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/rectifiers.hpp"

// The functions of ops/rectifiers.hpp as layers. Only `PReLU` has a parameter.
namespace lockstep::nn {

/// Applies `elu`, as in `ELU{0.5}`.
struct ELU {
  double alpha = 1;  ///< Negative inputs approach `-alpha`.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::elu, x, alpha);
  }
  std::string extra_repr() const;
};

/// Applies `relu6`.
struct ReLU6 {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::relu6, x);
  }
};

/// Applies `hardsigmoid`.
struct Hardsigmoid {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::hardsigmoid, x);
  }
};

/// Applies `hardswish`.
struct Hardswish {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::hardswish, x);
  }
};

/// Applies `logsigmoid`.
struct LogSigmoid {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::logsigmoid, x);
  }
};

/// Applies `softplus(x, beta, threshold)`.
struct Softplus {
  double beta = 1;        ///< The greater it is, the closer the function is to a ReLU.
  double threshold = 20;  ///< Where `beta * x` exceeds this, the result is `x`.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::scaled_softplus, x, beta, threshold);
  }
  std::string extra_repr() const;
};

/// Applies `glu`, which halves the size of `dim`.
struct GLU {
  std::int64_t dim = -1;  ///< Its size must be even.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::glu, x, dim);
  }
  std::string extra_repr() const;
};

/// The options of `PReLU`.
struct PReLUOptions {
  double init = 0.25;  ///< The first value of every slope.
};

/// A leaky ReLU that learns its slope, or one for each channel of [N, C, ...].
template <Floating T = float>
struct PReLU {
  PReLU() : PReLU(1) {}
  PReLU(std::int64_t slopes, const PReLUOptions& options = {}) : num_parameters(slopes) {
    detail::check_layer_size("PReLU", "num_parameters", slopes);
    weight = full<T>(slopes, options.init);
  }

  Tensor<T> forward(const Tensor<T>& x) const {
    return detail::on_reals(&detail::prelu, x, detail::var(weight));
  }
  std::string extra_repr() const { return detail::concat("num_parameters=", num_parameters); }

  std::int64_t num_parameters;  ///< The number of slopes, which is 1 by default.
  Parameter<T> weight;          ///< [num_parameters]
  LOCKSTEP_MODULE(weight)
};

}  // namespace lockstep::nn

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/rectifiers-inl.hpp"
#endif
