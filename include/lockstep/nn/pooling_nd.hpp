#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/pooling_nd.hpp"
#include "lockstep/ops/spatial.hpp"

// Layers for the functions of ops/pooling_nd.hpp. Each is an alias of a class template, so that
// only a file that uses it compiles its methods. The template's name is the one that is printed.
namespace lockstep {
namespace nn {

/// The options of `MaxPool1d` and `MaxPool3d`. A size is one number, or one for each spatial
/// dimension.
struct MaxPoolOptions {
  /// `stride`, `padding`, `dilation` and `ceil_mode` are as in `MaxPool2dOptions`.
  Shape stride{};
  Shape padding = 0;
  Shape dilation = 1;
  bool ceil_mode = false;
};

/// The options of `AvgPool1d` and `AvgPool3d`, with sizes as in `MaxPoolOptions`.
struct AvgPoolOptions {
  /// `stride`, `padding`, `ceil_mode`, `count_include_pad` and `divisor_override` are as in
  /// `AvgPool2dOptions`.
  Shape stride{};
  Shape padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
};

}  // namespace nn

namespace detail {

template <int Spatial>
struct MaxPool {
  explicit MaxPool(const Shape& kernel, const nn::MaxPoolOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

  /// `kernel_size` and `options` are the constructor's arguments.
  Shape kernel_size;
  nn::MaxPoolOptions options;

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const PoolWindow window{kernel_size, options.stride, options.padding, options.dilation};
    return on_reals(&max_pool, x, Spatial, window, options.ceil_mode);
  }
  std::string extra_repr() const {
    return concat("kernel_size=", sides(kernel_size), setting("stride", sides(options.stride), ""),
                  setting("padding", sides(options.padding), "0"),
                  setting("dilation", sides(options.dilation), "1"),
                  setting("ceil_mode", options.ceil_mode, false));
  }
};

template <int Spatial>
struct AvgPool {
  explicit AvgPool(const Shape& kernel, const nn::AvgPoolOptions& settings = {})
      : kernel_size(kernel), options(settings) {}

  /// `kernel_size` and `options` are the constructor's arguments.
  Shape kernel_size;
  nn::AvgPoolOptions options;

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const PoolWindow window{kernel_size, options.stride, options.padding, 1};
    return on_reals(&avg_pool, x, Spatial, window, options.ceil_mode, options.count_include_pad,
                    options.divisor_override);
  }
  std::string extra_repr() const {
    return concat("kernel_size=", sides(kernel_size), setting("stride", sides(options.stride), ""),
                  setting("padding", sides(options.padding), "0"),
                  setting("ceil_mode", options.ceil_mode, false),
                  setting("count_include_pad", options.count_include_pad, true),
                  setting("divisor_override", options.divisor_override.value_or(0), 0));
  }
};

template <int Spatial, bool IsMax>
struct AdaptivePool {
  explicit AdaptivePool(const Shape& size) : output_size(size) {}

  Shape output_size;  ///< One number, or one for each spatial dimension.

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return on_reals(IsMax ? &adaptive_max_pool : &adaptive_avg_pool, x, Spatial, output_size);
  }
  std::string extra_repr() const { return concat("output_size=", sides(output_size)); }
};

#define LOCKSTEP_DETAIL_POOL_LAYER(Name) \
  template <class Pool>                  \
  struct Name : Pool {                   \
    using Pool::Pool;                    \
    LOCKSTEP_MODULE()                    \
  };
LOCKSTEP_DETAIL_POOL_LAYER(MaxPool1d)
LOCKSTEP_DETAIL_POOL_LAYER(MaxPool3d)
LOCKSTEP_DETAIL_POOL_LAYER(AvgPool1d)
LOCKSTEP_DETAIL_POOL_LAYER(AvgPool3d)
LOCKSTEP_DETAIL_POOL_LAYER(AdaptiveAvgPool1d)
LOCKSTEP_DETAIL_POOL_LAYER(AdaptiveAvgPool3d)
LOCKSTEP_DETAIL_POOL_LAYER(AdaptiveMaxPool1d)
LOCKSTEP_DETAIL_POOL_LAYER(AdaptiveMaxPool2d)
LOCKSTEP_DETAIL_POOL_LAYER(AdaptiveMaxPool3d)
#undef LOCKSTEP_DETAIL_POOL_LAYER

}  // namespace detail

namespace nn {

/// Applies `max_pool1d` to [N, C, L] or [C, L].
using MaxPool1d = detail::MaxPool1d<detail::MaxPool<1>>;
/// Applies `max_pool3d` to [N, C, D, H, W] or [C, D, H, W].
using MaxPool3d = detail::MaxPool3d<detail::MaxPool<3>>;
/// Applies `avg_pool1d` to [N, C, L] or [C, L].
using AvgPool1d = detail::AvgPool1d<detail::AvgPool<1>>;
/// Applies `avg_pool3d` to [N, C, D, H, W] or [C, D, H, W].
using AvgPool3d = detail::AvgPool3d<detail::AvgPool<3>>;

/// Applies `adaptive_avg_pool1d`.
using AdaptiveAvgPool1d = detail::AdaptiveAvgPool1d<detail::AdaptivePool<1, false>>;
/// Applies `adaptive_avg_pool3d`.
using AdaptiveAvgPool3d = detail::AdaptiveAvgPool3d<detail::AdaptivePool<3, false>>;
/// Applies `adaptive_max_pool1d`.
using AdaptiveMaxPool1d = detail::AdaptiveMaxPool1d<detail::AdaptivePool<1, true>>;
/// Applies `adaptive_max_pool2d`.
using AdaptiveMaxPool2d = detail::AdaptiveMaxPool2d<detail::AdaptivePool<2, true>>;
/// Applies `adaptive_max_pool3d`.
using AdaptiveMaxPool3d = detail::AdaptiveMaxPool3d<detail::AdaptivePool<3, true>>;

}  // namespace nn
}  // namespace lockstep
