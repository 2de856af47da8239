#pragma once

#include <algorithm>
#include <numeric>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/images.hpp"
#include "lockstep/backend/cpu/product.hpp"

// Convolutions of any geometry, as implicit matrix products. The matrix of patches (im2col) is
// never written out. Its element is read from the image, at the sum of an offset for the output
// pixel and an offset for the tap, which is a position in the filter.
namespace lockstep::detail::cpu {

/// Returns how many images to process together, so that each pass over the weights serves several
/// hundred pixels.
template <class T>
Index images_per_chunk(const Images<T>& images) {
  return std::clamp<Index>(768 / images.pixels(), 1, images.count);
}

/// The offsets that present `chunk` padded images of `x` as a matrix of patches. The matrix has a
/// row for each pixel of `y`, and a column for each weight of one output channel.
template <class T>
struct Patches {
  Index chunk;
  PaddedImages<T> padded;
  Offsets pixels;
  Offsets taps;

  Patches(const Images<T>& x, const Images<T>& weight, const Images<T>& y, const ConvGeometry& g)
      : chunk(images_per_chunk(y)),
        padded(x, chunk, g.padding, g.padding),
        pixels({chunk, padded.image_step()}, {y.height, g.stride.height * padded.row_step()},
               {y.width, g.stride.width * padded.pixel_step()}),
        taps({weight.height, g.dilation.height * padded.row_step()},
             {weight.width, g.dilation.width * padded.pixel_step()}, {weight.channels, 1}) {}
};

template <class T>
void direct_forward(const Images<T>& y, const Images<T>& x, const Images<T>& weight,
                    const ConvGeometry& g, const T* bias, bool relu) {
  const Index filters = weight.count / g.groups;
  const Index depth = weight.image_size();
  Patches<T> patches(x, weight, y, g);
  const Offsets y_rows(patches.chunk * y.pixels(), y.channels);
  PackedPanels<T> packed(g.groups * depth, filters);
  for (Index group = 0; group < g.groups; ++group) {
    packed.pack(group * depth, depth, weight.at(group * filters), 1, depth);
  }
  for (Index first = 0; first < y.count; first += patches.chunk) {
    const Index count = std::min(patches.chunk, y.count - first);
    const T* input = patches.padded.load(first, count);
    for (Index group = 0; group < g.groups; ++group) {
      multiply<T>(
          {.rows = count * y.pixels(),
           .columns = filters,
           .depth = depth,
           .a = {input + group * weight.channels, patches.pixels.data(), patches.taps.data()},
           .b = packed.panels(group * depth),
           .c = y.at(first) + group * filters,
           .c_rows = y_rows.data(),
           .bias = bias != nullptr ? bias + group * filters : nullptr,
           .relu = relu});
    }
  }
}

template <class T>
void direct_backward_filter(const Images<T>& dweight, const Images<T>& dy, const Images<T>& x,
                            const ConvGeometry& g) {
  const Index filters = dweight.count / g.groups;
  const Index taps = dweight.image_size();
  Patches<T> patches(x, dweight, dy, g);
  // Output channels are adjacent in `dy`, so the product vectorises if it computes the transpose of
  // the weight's gradient.
  const Scratch<T> transposed(taps * dweight.count);
  const Offsets transposed_rows(taps, dweight.count);
  // A pass is kept short, because each of its pixels brings a cache line of the input into the
  // cache, as well as its row of the panel.
  const Index max_pixels = std::min(max_depth, 8192 / panel_width<T>());
  PackedPanels<T> packed(max_pixels, filters);
  for (Index first = 0; first < dy.count; first += patches.chunk) {
    const Index count = std::min(patches.chunk, dy.count - first);
    const T* input = patches.padded.load(first, count);
    const Index pixels = count * dy.pixels();
    const Index depth = divide_up(pixels, divide_up(pixels, max_pixels));
    for (Index pixel = 0; pixel < pixels; pixel += depth) {
      for (Index group = 0; group < g.groups; ++group) {
        const Index used = std::min(depth, pixels - pixel);
        const T* grad = dy.at(first) + pixel * dy.channels + group * filters;
        multiply<T>({.rows = taps,
                     .columns = filters,
                     .depth = used,
                     .a = {input + group * dweight.channels, patches.taps.data(),
                           patches.pixels.data() + pixel},
                     .b = packed.view_or_pack(used, grad, dy.channels),
                     .c = transposed.data() + group * filters,
                     .c_rows = transposed_rows.data(),
                     .accumulate = first > 0 || pixel > 0});
      }
    }
  }
  transpose(dweight.data, taps, transposed.data(), dweight.count, taps, dweight.count);
}

/// Computes the gradient of each patch, and adds it to the input pixels that the patch covers
/// (col2im). This suits an input with too few channels to fill a vector.
template <class T>
void backward_data_by_patches(const Images<T>& dx, const Images<T>& dy, const Images<T>& weight,
                              const ConvGeometry& g) {
  constexpr Index block = Index{8} * tile_rows;
  const Index taps = weight.image_size();
  Patches<T> patches(dx, weight, dy, g);
  PackedPanels<T> packed(weight.count, taps);
  packed.pack(0, weight.count, weight.data, taps, 1);
  const Index width = round_up(taps, vector_lanes<T>());
  const Scratch<T> patch_grads(block * width);
  const Offsets patch_rows(block, width);
  const Offsets dy_rows(block, dy.channels);
  const Offsets dy_columns(dy.channels, 1);
  for (Index first = 0; first < dy.count; first += patches.chunk) {
    const Index count = std::min(patches.chunk, dy.count - first);
    T* sums = patches.padded.zeroed(first, count);
    for (Index pixel = 0; pixel < count * dy.pixels(); pixel += block) {
      const Index rows = std::min(block, count * dy.pixels() - pixel);
      multiply<T>({.rows = rows,
                   .columns = width,
                   .depth = dy.channels,
                   .a = {dy.at(first) + pixel * dy.channels, dy_rows.data(), dy_columns.data()},
                   .b = packed.panels(),
                   .c = patch_grads.data(),
                   .c_rows = patch_rows.data()});
      for (Index i = 0; i < rows; ++i) {
        T* patch = sums + patches.pixels[pixel + i];
        for (Index tap = 0; tap < taps; ++tap)
          patch[patches.taps[tap]] += patch_grads[i * width + tap];
      }
    }
    patches.padded.store(first, count);
  }
}

/// Describes one phase of a strided convolution along one axis: the input positions `phase + i *
/// stride`. The same taps read all of these positions. Tap `first_tap + t * tap_step` reads
/// position i for the output `i + shift - t * shift_step`.
struct Phase {
  Index positions = 0;
  Index taps = 0;
  Index first_tap = 0;
  Index tap_step = 0;
  Index shift = 0;
  Index shift_step = 0;

  Phase(Index phase, Index size, Index kernel, Index stride, Index padding, Index dilation)
      : positions(divide_up(size - phase, stride)),
        tap_step(stride / std::gcd(stride, dilation)),
        shift_step(dilation / std::gcd(stride, dilation)) {
    const auto reach = [&] { return phase + padding - first_tap * dilation; };
    while (first_tap < kernel && reach() % stride != 0) ++first_tap;
    taps = divide_up(kernel - first_tap, tap_step);
    shift = reach() / stride;
  }

  /// `before` and `after` return the zero padding that the output's gradient needs for this phase,
  /// ahead of its first position and behind the last of its `outputs` positions.
  Index before() const {
    return taps > 0 ? std::max<Index>((taps - 1) * shift_step - shift, 0) : 0;
  }
  Index after(Index outputs) const {
    return taps > 0 ? std::max<Index>(positions + shift - outputs, 0) : 0;
  }
};

/// Computes the gradient of the input pixels in one phase, which is a convolution of `dy` with
/// stride 1.
template <class T>
void backward_phase(const Images<T>& dx, const Images<T>& dy, const Images<T>& weight,
                    const ConvGeometry& g, Pair phase, const Phase& down, const Phase& across) {
  const Index filters = weight.count / g.groups;
  const Index depth = down.taps * across.taps * filters;
  const Index chunk = images_per_chunk(dy);
  PaddedImages<T> padded(dy, chunk, {down.before(), across.before()},
                         {down.after(dy.height), across.after(dy.width)});
  const Index origin = (down.before() + down.shift) * padded.row_step() +
                       (across.before() + across.shift) * padded.pixel_step();
  const Offsets pixels({chunk, padded.image_step()}, {down.positions, padded.row_step()},
                       {across.positions, padded.pixel_step()});
  const Offsets taps({down.taps, -down.shift_step * padded.row_step()},
                     {across.taps, -across.shift_step * padded.pixel_step()}, {filters, 1});
  for (Index k = 0; k < depth; ++k) taps[k] += origin;
  const Offsets dx_rows({chunk, dx.image_size()},
                        {down.positions, dx.offset(0, g.stride.height, 0)},
                        {across.positions, dx.offset(0, 0, g.stride.width)});

  PackedPanels<T> packed(g.groups * depth, weight.channels);
  for (Index group = 0, row = 0; group < g.groups; ++group) {
    for (Index r = down.first_tap; r < weight.height; r += down.tap_step) {
      for (Index s = across.first_tap; s < weight.width; s += across.tap_step, row += filters) {
        packed.pack(row, filters, weight.at(group * filters, r, s), weight.image_size(), 1);
      }
    }
  }
  for (Index first = 0; first < dy.count; first += chunk) {
    const Index count = std::min(chunk, dy.count - first);
    const T* grad = padded.load(first, count);
    for (Index group = 0; group < g.groups; ++group) {
      multiply<T>({.rows = count * down.positions * across.positions,
                   .columns = weight.channels,
                   .depth = depth,
                   .a = {grad + group * filters, pixels.data(), taps.data()},
                   .b = packed.panels(group * depth),
                   .c = dx.at(first, phase.height, phase.width) + group * weight.channels,
                   .c_rows = dx_rows.data()});
    }
  }
}

/// Computes the input's gradient phase by phase, so that no product is spent on the positions that
/// a stride skips.
template <class T>
void direct_backward_data(const Images<T>& dx, const Images<T>& dy, const Images<T>& weight,
                          const ConvGeometry& g) {
  // The loop below skips a phase that no tap reads, whose gradient must be zero.
  if (g.stride != Pair(1)) std::fill_n(dx.data, dx.count * dx.image_size(), T(0));
  for (Index row = 0; row < std::min(g.stride.height, dx.height); ++row) {
    const Phase down(row, dx.height, weight.height, g.stride.height, g.padding.height,
                     g.dilation.height);
    for (Index column = 0; column < std::min(g.stride.width, dx.width); ++column) {
      const Phase across(column, dx.width, weight.width, g.stride.width, g.padding.width,
                         g.dilation.width);
      if (down.taps * across.taps > 0) {
        backward_phase(dx, dy, weight, g, {row, column}, down, across);
      }
    }
  }
}

}  // namespace lockstep::detail::cpu
