#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/module.hpp"
#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/dropout.hpp"

// Activation functions as layers, for use in a `Sequential`. They have no parameters, and take any
// floating-point type.
namespace lockstep::nn {

/// Returns its input, as a stand-in for a layer that is left out.
struct Identity {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return x;
  }
};

/// Applies `relu`. In a `Sequential` it is fused into a linear, convolutional or batch-norm layer
/// before it.
struct ReLU {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return relu(x);
  }
};

/// Applies `leaky_relu`, as in `LeakyReLU{0.2}`.
struct LeakyReLU {
  double negative_slope = 0.01;  ///< The factor on negative inputs.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return leaky_relu(x, negative_slope);
  }
  std::string extra_repr() const { return detail::concat("negative_slope=", negative_slope); }
};

/// Applies `gelu`, as in `GELU{"tanh"}`.
struct GELU {
  std::string approximate = "none";  ///< Or "tanh".
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return gelu(x, approximate);
  }
  std::string extra_repr() const {
    return approximate == "none" ? "" : "approximate=" + approximate;
  }
};

/// Applies `silu`.
struct SiLU {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return silu(x);
  }
};

/// Applies `sigmoid`.
struct Sigmoid {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return sigmoid(x);
  }
};

/// Applies `tanh`.
struct Tanh {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return tanh(x);
  }
};

/// Applies `softmax`. Unlike in PyTorch, the default dimension is always the last.
struct Softmax {
  std::int64_t dim = -1;  ///< The dimension along which the result sums to 1.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return softmax(x, dim);
  }
  std::string extra_repr() const { return detail::concat("dim=", dim); }
};

/// Applies `log_softmax`, by default along the last dimension.
struct LogSoftmax {
  std::int64_t dim = -1;  ///< The dimension that holds the classes.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return log_softmax(x, dim);
  }
  std::string extra_repr() const { return detail::concat("dim=", dim); }
};

/// In training, zeroes each element with probability `p`. It chooses the same elements on any
/// number of devices. The others are scaled by `1 / (1 - p)`. In evaluation it changes nothing.
struct Dropout {
  double p = 0.5;  ///< From 0 to 1.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return dropout(x, p, is_training());
  }
  std::string extra_repr() const { return detail::concat("p=", p); }
};

}  // namespace lockstep::nn
