#pragma once

#include <cstdint>
#include <string>

#include "lockstep/nn/module.hpp"
#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/dropout.hpp"

// Activation functions as layers, for use in a `Sequential`. They have no parameters, and take any
// floating-point type.
namespace lockstep::nn {

struct Identity {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return x;
  }
};

struct ReLU {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return relu(x);
  }
};

struct LeakyReLU {
  double negative_slope = 0.01;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return leaky_relu(x, negative_slope);
  }
  std::string extra_repr() const { return detail::concat("negative_slope=", negative_slope); }
};

struct GELU {
  std::string approximate = "none";
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return gelu(x, approximate);
  }
  std::string extra_repr() const {
    return approximate == "none" ? "" : "approximate=" + approximate;
  }
};

struct SiLU {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return silu(x);
  }
};

struct Sigmoid {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return sigmoid(x);
  }
};

struct Tanh {
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return tanh(x);
  }
};

struct Softmax {
  std::int64_t dim = -1;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return softmax(x, dim);
  }
  std::string extra_repr() const { return detail::concat("dim=", dim); }
};

struct LogSoftmax {
  std::int64_t dim = -1;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return log_softmax(x, dim);
  }
  std::string extra_repr() const { return detail::concat("dim=", dim); }
};

/// In training, zeroes each element with probability `p`. It chooses the same elements on any
/// number of devices.
struct Dropout {
  double p = 0.5;
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return dropout(x, p, is_training());
  }
  std::string extra_repr() const { return detail::concat("p=", p); }
};

}  // namespace lockstep::nn
