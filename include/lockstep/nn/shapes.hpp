#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "lockstep/nn/module.hpp"
#include "lockstep/ops/interpolate.hpp"
#include "lockstep/ops/pad.hpp"
#include "lockstep/ops/reshape.hpp"

// Layers that reshape, resize or pad their input. They have no parameters.
namespace lockstep::nn {

/// Applies `flatten`. By default it keeps the first dimension, so that [N, ...] gives a matrix.
struct Flatten {
  std::int64_t start_dim = 1;  ///< The first dimension that is merged.
  std::int64_t end_dim = -1;   ///< The last one.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return flatten(x, start_dim, end_dim);
  }
  std::string extra_repr() const {
    return detail::concat("start_dim=", start_dim, ", end_dim=", end_dim);
  }
};

/// Splits dimension `dim` into `sizes`, of which one may be -1. It applies `reshape`.
struct Unflatten {
  std::int64_t dim = 1;  ///< The dimension that is split.
  Shape sizes{};         ///< The sizes that take its place.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    Shape shape = x.shape();
    const int place = detail::checked_dim("Unflatten", dim, shape.dims());
    shape.erase(place);
    for (int d = 0; d < sizes.dims(); ++d) shape.insert(place + d, sizes[d]);
    return reshape(x, shape);
  }
  std::string extra_repr() const { return detail::concat("dim=", dim, ", sizes=", sizes); }
};

/// Applies `interpolate`, as in `Upsample({.scale_factor = 2, .mode = "bilinear"})`.
struct Upsample {
  explicit Upsample(InterpolateOptions settings) : options(std::move(settings)) {}

  InterpolateOptions options;  ///< As given to the constructor.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return interpolate(x, options);
  }
  std::string extra_repr() const { return detail::interpolation_repr(options); }
};

/// Pads the last two dimensions with zeros, as in `ZeroPad2d{{1, 1, 2, 2}}`.
struct ZeroPad2d {
  Shape padding{};  ///< One amount, or {left, right, top, bottom}.
  LOCKSTEP_MODULE()

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return pad(x, padding.size() == 1 ? Shape::filled(4, padding[0]) : padding);
  }
  std::string extra_repr() const { return detail::concat(padding); }
};

}  // namespace lockstep::nn
