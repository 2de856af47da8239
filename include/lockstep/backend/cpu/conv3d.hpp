#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/backend/cpu/conv.hpp"
#include "lockstep/backend/cpu/depth_taps.hpp"

// 3-D convolutions. For a few slices of the output at a time, the input's slices that they read are
// stacked along the channels, and the 2-D kernels do the rest, with Winograd's method where it
// suits. A depthwise convolution would lose its own kernel that way, so it takes a tap at a time.
namespace lockstep::detail::cpu {

enum class Written : std::uint8_t { y, x, weight };

/// Computes the tensor that is `written`, from the other two.
template <class T>
void depthwise_volumes(const VolumeConvolution& c, Written written) {
  const Index channels = c.x.shape[1];
  const Index size = c.weight.shape.product(2, 5);
  const Images<T> filter(slices_of(c.weight, 0, 1));
  const Scratch<T> taps(channels * size);
  const Scratch<T> totals(channels * size, T(0));
  if (written != Written::weight) {
    transpose(taps.data(), channels, c.weight.as<T>(), size, channels, size);
    fill(written == Written::y ? c.y : c.x, 0);
  }
  const auto add_run = [&](PixelRun<T> of_y, PixelRun<T> of_x, PixelRun<T> tap, Index pixels) {
    if (written == Written::weight) return add_products(tap, of_y, of_x, pixels, channels);
    if (written == Written::x) return add_products(of_x, of_y, tap, pixels, channels);
    add_products(of_y, of_x, tap, pixels, channels);
  };
  for (Index slice = 0; slice < c.output_slices(); ++slice) {
    // Each slice is summed separately, which keeps the rounding error small.
    if (written == Written::weight) std::fill_n(taps.data(), channels * size, T(0));
    for (Index tap = 0; tap < c.depth_taps(); ++tap) {
      const Index source = c.source(slice, tap);
      if (source < 0) continue;
      for_each_tap_run(Images<T>(slices_of(c.y, slice, 1)), Images<T>(slices_of(c.x, source, 1)),
                       filter, &taps[tap * filter.pixels() * channels], c.geometry, 0, add_run);
    }
    for (Index i = 0; written == Written::weight && i < channels * size; ++i) totals[i] += taps[i];
  }
  if (written != Written::weight) return;
  transpose(c.weight.as<T>(), size, totals.data(), channels, size, channels);
}

/// Does as `depthwise_volumes` for any convolution.
inline void stacked_volumes(const VolumeConvolution& c, Written written, const Epilogue& epilogue) {
  // Each 2-D call packs the weights anew, so it should serve a few thousand pixels.
  const Index chunk = std::clamp<Index>(2048 / c.y.shape.product(3, 5), 1, c.output_slices());
  const StackedTaps stack(c.x, chunk, c.depth_taps(), c.geometry.groups);
  const StackedFilters filters(c.weight);
  const StackedTaps term(c.weight, written == Written::weight ? c.weight.shape[0] : 0,
                         c.depth_taps(), 1);
  written == Written::weight ? fill(filters.images(), 0) : filters.load();
  if (written == Written::x) fill(c.x, 0);
  for (Index first = 0; first < c.output_slices(); first += chunk) {
    const Index count = std::min(chunk, c.output_slices() - first);
    const View x = stack.images(count);
    const View y = slices_of(c.y, first, count);
    if (written == Written::x) conv_backward_data(x, y, filters.images(), c.geometry);
    for (Index i = 0; i < count; ++i) {
      for (Index tap = 0; tap < c.depth_taps(); ++tap) {
        const Index source = c.source(first + i, tap);
        const View part = stack.part(i, tap);
        if (written != Written::x) {
          source < 0 ? fill(part, 0) : copy(part, stack.slice_as_part(c.x, source));
        } else if (source >= 0) {
          add_to(stack.slice_as_part(c.x, source), part);
        }
      }
    }
    if (written == Written::y) conv_forward(y, x, filters.images(), c.geometry, epilogue);
    if (written != Written::weight) continue;
    conv_backward_filter(term.images(), y, x, c.geometry);
    add_to(filters.images(), term.images());
  }
  if (written == Written::weight) filters.store();
}

inline void convolve_volumes(const VolumeConvolution& c, Written written,
                             const Epilogue& epilogue) {
  const Index groups = c.geometry.groups;
  if (groups == 1 || c.weight.shape[1] != 1 || c.weight.shape[0] != groups) {
    return stacked_volumes(c, written, epilogue);
  }
  with_wide(c.x.dtype, [&]<class T>() {
    depthwise_volumes<T>(c, written);
    const T* bias = epilogue.bias != nullptr ? epilogue.bias->as<T>() : nullptr;
    apply_epilogue(c.y.as<T>(), c.y.numel() / groups, groups, bias, epilogue.relu);
  });
}

inline void conv3d_forward(const View& y, const View& x, const View& weight,
                           const ConvGeometry& geometry, const Epilogue& epilogue) {
  if (y.numel() == 0) return;
  const WideInput bias(epilogue.bias);
  convolve_volumes({WideInput(&x), WideInput(&weight), WideOutput(&y), geometry}, Written::y,
                   {epilogue.bias != nullptr ? &bias : nullptr, epilogue.relu});
}

inline void conv3d_backward_data(const View& dx, const View& dy, const View& weight,
                                 const ConvGeometry& geometry) {
  if (dx.numel() == 0 || dy.numel() == 0) return fill(dx, 0);
  convolve_volumes({WideOutput(&dx), WideInput(&weight), WideInput(&dy), geometry}, Written::x, {});
}

inline void conv3d_backward_filter(const View& dweight, const View& dy, const View& x,
                                   const ConvGeometry& geometry) {
  if (x.numel() == 0 || dy.numel() == 0) return fill(dweight, 0);
  convolve_volumes({WideInput(&x), WideOutput(&dweight), WideInput(&dy), geometry}, Written::weight,
                   {});
}

}  // namespace lockstep::detail::cpu
