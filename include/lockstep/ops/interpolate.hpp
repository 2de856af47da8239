#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

/// A list of scale factors. A single number converts to a list of one.
struct Factors : std::vector<double> {
  Factors() = default;
  Factors(double factor) : std::vector<double>{factor} {}
  Factors(std::initializer_list<double> factors) : std::vector<double>(factors) {}
};

}  // namespace detail

/// The options of `interpolate`. Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Shape size{};  ///< The result's sizes: one number, or one for each dimension after the channels.
  /// The factors on the input's sizes, likewise. The products are rounded down.
  detail::Factors scale_factor{};
  /// Or "nearest-exact" or "area"; "linear" for [N, C, L]; "bilinear" or "bicubic" for
  /// [N, C, H, W]; "trilinear" for [N, C, D, H, W].
  std::string mode = "nearest";
  bool align_corners = false;  ///< Keeps the corner pixels' values, in a linear or cubic mode.
  bool recompute_scale_factor = false;  ///< Steps by the ratio of the sizes, and not by the factor.
  bool antialias = false;  ///< Averages all pixels that shrink into one, in bilinear or bicubic.
};

namespace detail {

Var interpolate(const Var& x, const InterpolateOptions& options);

/// Formats the options that are set, for `extra_repr`.
std::string interpolation_repr(const InterpolateOptions& options);

}  // namespace detail

/// Resizes the dimensions after the channels of [N, C, ...]. Integers take only the two nearest
/// modes. Real images keep their layout. Sharding rule: per sample.
/// ```cpp
/// auto doubled = interpolate(x, {.scale_factor = 2, .mode = "bilinear"});
/// ```
template <class T>
Tensor<T> interpolate(const Tensor<T>& x, const InterpolateOptions& options) {
  return detail::typed<T>(detail::interpolate(detail::var(x), options));
}

/// Resizes to `size` in the mode "nearest", as in `interpolate(x, {8, 8})`. g++ 12 also matches
/// options that are two plain numbers or flags to this form, so name the `mode` beside them.
// The parameter is an array because g++ 12 would also match `{.size = 8}` to a `Shape`.
template <class T, std::size_t N>
  requires(N > 1)
Tensor<T> interpolate(const Tensor<T>& x, const std::int64_t (&size)[N]) {
  return interpolate(x, InterpolateOptions{.size = std::vector<std::int64_t>(size, size + N)});
}

template <class T, std::integral Size>
Tensor<T> interpolate(const Tensor<T>& x, Size size) {
  return interpolate(x, InterpolateOptions{.size = size});
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/interpolate-inl.hpp"
#endif
