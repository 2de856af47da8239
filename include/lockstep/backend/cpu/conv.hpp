#pragma once

#include <algorithm>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/conv_depthwise.hpp"
#include "lockstep/backend/cpu/conv_direct.hpp"
#include "lockstep/backend/cpu/conv_winograd.hpp"
#include "lockstep/backend/cpu/widened.hpp"

// Chooses the depthwise, Winograd or direct method for each convolution. The choice depends only on
// the shapes and the element type, never on timing, so results repeat bit for bit.
namespace lockstep::detail::cpu {

template <class T>
void conv_forward_as(const Images<T>& y, const Images<T>& x, const Images<T>& weight,
                     const ConvGeometry& g, const T* bias, bool relu) {
  if (x.image_size() == 0) {
    std::fill_n(y.data, y.count * y.image_size(), T(0));
  } else if (is_depthwise(weight, g)) {
    depthwise_convolve(y, x, weight, g, false);
  } else {
    if constexpr (std::is_same_v<T, float>) {
      if (winograd::suits(y, weight, g)) {
        return winograd::convolve(y, x, weight, g.padding, false, bias, relu);
      }
    }
    return direct_forward(y, x, weight, g, bias, relu);
  }
  apply_epilogue(y.data, y.count * y.pixels(), y.channels, bias, relu);
}

template <class T>
void conv_backward_data_as(const Images<T>& dx, const Images<T>& dy, const Images<T>& weight,
                           const ConvGeometry& g) {
  if (is_depthwise(weight, g)) return depthwise_convolve(dy, dx, weight, g, true);
  if constexpr (std::is_same_v<T, float>) {
    if (winograd::suits(dx, weight, g)) {
      const Pair padding(2 - g.padding.height, 2 - g.padding.width);
      return winograd::convolve(dx, dy, weight, padding, true, nullptr, false);
    }
  }
  if (g.groups == 1 && dx.channels <= 8 && dy.channels >= 4 * dx.channels) {
    return backward_data_by_patches(dx, dy, weight, g);
  }
  direct_backward_data(dx, dy, weight, g);
}

template <class T>
void conv_backward_filter_as(const Images<T>& dweight, const Images<T>& dy, const Images<T>& x,
                             const ConvGeometry& g) {
  if (is_depthwise(dweight, g)) return depthwise_backward_filter(dweight, dy, x, g);
  if constexpr (std::is_same_v<T, float>) {
    if (winograd::suits(dy, dweight, g)) {
      return winograd::backward_filter(dweight, dy, x, g.padding);
    }
  }
  direct_backward_filter(dweight, dy, x, g);
}

inline void conv_forward(const View& y, const View& x, const View& weight,
                         const ConvGeometry& geometry, const Epilogue& epilogue) {
  if (y.numel() == 0) return;
  const WideOutput output(&y);
  const WideInput input(&x);
  const WideInput filters(&weight);
  const WideInput bias(epilogue.bias);
  with_wide(x.dtype, [&]<class T>() {
    conv_forward_as(Images<T>(output), Images<T>(input), Images<T>(filters), geometry, bias.as<T>(),
                    epilogue.relu);
  });
}

inline void conv_backward_data(const View& dx, const View& dy, const View& weight,
                               const ConvGeometry& geometry) {
  if (dx.numel() == 0 || dy.numel() == 0) return fill(dx, 0);
  const WideOutput result(&dx);
  const WideInput grad(&dy);
  const WideInput filters(&weight);
  with_wide(dy.dtype, [&]<class T>() {
    conv_backward_data_as(Images<T>(result), Images<T>(grad), Images<T>(filters), geometry);
  });
}

inline void conv_backward_filter(const View& dweight, const View& dy, const View& x,
                                 const ConvGeometry& geometry) {
  if (x.numel() == 0 || dy.numel() == 0) return fill(dweight, 0);
  const WideOutput result(&dweight);
  const WideInput grad(&dy);
  const WideInput input(&x);
  with_wide(dy.dtype, [&]<class T>() {
    conv_backward_filter_as(Images<T>(result), Images<T>(grad), Images<T>(input), geometry);
  });
}

}  // namespace lockstep::detail::cpu
