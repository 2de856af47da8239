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
  double p = 0.5;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&channel_dropout, x, 1, p, is_training());
  }
  std::string extra_repr() const { return concat("p=", p); }
};

template <class Deferred = void>
struct Dropout2d {
  double p = 0.5;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&channel_dropout, x, 2, p, is_training());
  }
  std::string extra_repr() const { return concat("p=", p); }
};

template <class Deferred = void>
struct Dropout3d {
  double p = 0.5;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&channel_dropout, x, 3, p, is_training());
  }
  std::string extra_repr() const { return concat("p=", p); }
};

template <class Deferred = void>
struct StochasticDepth {
  double p = 0;
  std::string mode = "row";
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(&stochastic_depth, x, p, mode, is_training());
  }
  std::string extra_repr() const { return concat("p=", p, ", mode=", mode); }
};

}  // namespace detail

namespace nn {

/// These three are made from the probability `p`, and apply `dropout1d`, `dropout2d` or
/// `dropout3d`.
using Dropout1d = detail::Dropout1d<>;
using Dropout2d = detail::Dropout2d<>;
using Dropout3d = detail::Dropout3d<>;

/// `StochasticDepth(p, mode)` applies `stochastic_depth`. `mode` is "row", the default, or "batch".
using StochasticDepth = detail::StochasticDepth<>;

}  // namespace nn
}  // namespace lockstep
