#pragma once

#include <algorithm>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/conv_direct.hpp"
#include "lockstep/backend/cpu/matmul.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

template <class T>
void conv_forward_as(const Images<T>& y, const Images<T>& x, const Images<T>& weight,
                     const ConvGeometry& geometry, const T* bias, bool relu) {
  if (x.image_size() == 0) {
    std::fill_n(y.data, y.count * y.image_size(), T(0));
    apply_epilogue(y.data, y.count * y.pixels(), y.channels, bias, relu);
  } else {
    direct_forward(y, x, weight, geometry, bias, relu);
  }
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
    direct_backward_data(Images<T>(result), Images<T>(grad), Images<T>(filters), geometry);
  });
}

inline void conv_backward_filter(const View& dweight, const View& dy, const View& x,
                                 const ConvGeometry& geometry) {
  if (x.numel() == 0 || dy.numel() == 0) return fill(dweight, 0);
  const WideOutput result(&dweight);
  const WideInput grad(&dy);
  const WideInput input(&x);
  with_wide(dy.dtype, [&]<class T>() {
    direct_backward_filter(Images<T>(result), Images<T>(grad), Images<T>(input), geometry);
  });
}

}  // namespace lockstep::detail::cpu
