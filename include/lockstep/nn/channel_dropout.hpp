#pragma once

#include <string>

#include "lockstep/nn/module.hpp"
#include "lockstep/ops/channel_dropout.hpp"

// Layers that drop whole channels or samples in training, and the same ones on any number of
// devices. They are aliases of class templates, for the reason that pooling_nd.hpp gives.
namespace lockstep {
namespace detail {

template <class Deferred = void>
struct Dropout1d {
  double p = 0.5;  ///< The probability of dropping a channel.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&channel_dropout, x, 1, p, is_training());
  }
  std::string extra_repr() const { return concat("p=", p); }
};

template <class Deferred = void>
struct Dropout2d {
  double p = 0.5;  ///< The probability of dropping a channel.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&channel_dropout, x, 2, p, is_training());
  }
  std::string extra_repr() const { return concat("p=", p); }
};

template <class Deferred = void>
struct Dropout3d {
  double p = 0.5;  ///< The probability of dropping a channel.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&channel_dropout, x, 3, p, is_training());
  }
  std::string extra_repr() const { return concat("p=", p); }
};

template <class Deferred = void>
struct StochasticDepth {
  double p = 0;              ///< The probability of dropping.
  std::string mode = "row";  ///< Or "batch".
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&stochastic_depth, x, p, mode, is_training());
  }
  std::string extra_repr() const { return concat("p=", p, ", mode=", mode); }
};

}  // namespace detail

namespace nn {

/// In training, applies `dropout1d`, as in `Dropout1d{0.1}`.
using Dropout1d = detail::Dropout1d<>;
/// In training, applies `dropout2d`, as in `Dropout2d{0.1}`.
using Dropout2d = detail::Dropout2d<>;
/// In training, applies `dropout3d`, as in `Dropout3d{0.1}`.
using Dropout3d = detail::Dropout3d<>;

/// In training, applies `stochastic_depth`, as in `StochasticDepth{0.1}`. That is timm's
/// `DropPath`.
using StochasticDepth = detail::StochasticDepth<>;

}  // namespace nn
}  // namespace lockstep
