#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/conv.hpp"

namespace lockstep {
namespace nn {

/// A convolution's padding is a number, a pair, "valid" for none, or "same" for as much as makes
/// the output the size of the input. "same" needs a stride of 1.
struct ConvPadding : Pair {
  ConvPadding() = default;
  template <std::integral Integer>
  ConvPadding(Integer both) : Pair(static_cast<std::int64_t>(both)) {}
  ConvPadding(std::int64_t rows, std::int64_t columns) : Pair(rows, columns) {}
  ConvPadding(Pair amounts) : Pair(amounts) {}
  template <std::convertible_to<std::string_view> Text>
  ConvPadding(const Text& rule) : is_same(std::string_view(rule) == "same") {
    if (is_same || std::string_view(rule) == "valid") return;
    detail::fail("padding: there is no rule '", rule, "'; give numbers, same or valid");
  }

  bool is_same = false;  ///< Whether it was made from "same".
};

/// The options of `Conv2d`. A size is one number, or {height, width}.
struct Conv2dOptions {
  Pair stride = 1;        ///< The distance between two windows.
  ConvPadding padding{};  ///< Is added on both sides. It may also be "valid" or "same".
  Pair dilation = 1;      ///< The distance between a window's elements.
  /// Splits the channels into this many separate convolutions. It must divide the numbers of input
  /// and of output channels.
  std::int64_t groups = 1;
  bool bias = true;                    ///< Whether the layer has a bias.
  std::string padding_mode = "zeros";  ///< Or "reflect", "replicate" or "circular".
  bool relu = false;  ///< Fuses a ReLU into the convolution, as in `LinearOptions`.
};

/// The options of `Conv1d`.
struct Conv1dOptions {
  std::int64_t stride = 1;    ///< The distance between two windows.
  ConvPadding padding{};      ///< Is added on both sides. It may also be "valid" or "same".
  std::int64_t dilation = 1;  ///< The distance between a window's elements.
  /// Splits the channels into this many separate convolutions. It must divide the numbers of input
  /// and of output channels.
  std::int64_t groups = 1;
  bool bias = true;                    ///< Whether the layer has a bias.
  std::string padding_mode = "zeros";  ///< Or "reflect", "replicate" or "circular".
  bool relu = false;  ///< Fuses a ReLU into the convolution, as in `LinearOptions`.
};

/// The options of `ConvTranspose2d`. A size is one number, or {height, width}.
struct ConvTranspose2dOptions {
  Pair stride = 1;          ///< The distance in the output between two inputs.
  Pair padding = 0;         ///< Is cut from both sides of the output.
  Pair output_padding = 0;  ///< Is added to one side. It is below the stride or the dilation.
  /// Splits the channels into this many separate convolutions. It must divide the numbers of input
  /// and of output channels.
  std::int64_t groups = 1;
  bool bias = true;   ///< Whether the layer has a bias.
  Pair dilation = 1;  ///< The distance between a window's elements.
};

}  // namespace nn

namespace detail {

inline ConvGeometry geometry_of(const nn::Conv2dOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

inline ConvGeometry geometry_of(const nn::Conv1dOptions& options) {
  if (options.padding.height != options.padding.width) {
    fail<ShapeError>("Conv1d: padding is ", Pair(options.padding),
                     "; give one number for both ends, or call pad first for unequal ones");
  }
  return signal_geometry(options.stride, options.padding.width, options.dilation, options.groups);
}

inline ConvGeometry geometry_of(const nn::ConvTranspose2dOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

/// Checks a layer's arguments, and returns its kernel's size in each of the `spatial` dimensions.
Shape check_conv_layer(const char* layer, int spatial, std::int64_t inputs, std::int64_t outputs,
                       const Shape& kernel, const ConvGeometry& geometry);

/// The padding options that the convolution kernel does not handle: "same", and modes other than
/// "zeros".
struct PaddingRule {
  bool is_same;
  std::string_view mode;

  void check(const char* layer, const ConvGeometry& geometry) const;
};

/// Convolves with the padding of `rule`. The kernel can only add equally many zeros at both ends,
/// so any other padding is done first, in a padded copy of `x`.
Var padded_convolution(int spatial, const Var& x, const Var& weight, const Var& bias,
                       ConvGeometry geometry, PaddingRule rule, bool relu);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/conv_options-inl.hpp"
#endif
