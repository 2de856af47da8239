#pragma once

#include <algorithm>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/images.hpp"
#include "lockstep/backend/cpu/product.hpp"
#include "lockstep/backend/cpu/winograd.hpp"

// Winograd convolutions, for 3x3 filters of float with stride 1. A transformed tile has 16
// positions, called planes. For each chunk of tiles, the code transforms the input, computes one
// matrix product for each plane, and transforms the products back.
namespace lockstep::detail::cpu::winograd {

inline constexpr int planes = 16;

/// The 2x2 tiles that cover a batch of output images, numbered consecutively across the batch.
struct Tiling {
  Index down;
  Index across;
  Index count;

  explicit Tiling(const Images<float>& y)
      : down(divide_up(y.height, 2)),
        across(divide_up(y.width, 2)),
        count(y.count * down * across) {}

  /// Calls `visit(i, pixels)` for the tile `first + i`, for each i below `tiles`. `pixels` is the
  /// square of `images` that begins `padding` above and to the left of the tile. A pixel beyond the
  /// edge of the image points to `outside`.
  template <int Side, class Visit>
  void for_each(Index first, Index tiles, const Images<float>& images, Pair padding, float* outside,
                const Visit& visit) const {
    Index column = first % across;
    Index row = first / across % down;
    Index image = first / across / down;
    for (Index tile = 0; tile < tiles; ++tile) {
      Scattered<Side> square;
      const Index top = 2 * row - padding.height;
      const Index left = 2 * column - padding.width;
      for (int i = 0; i < Side; ++i) {
        const bool has_row = top + i >= 0 && top + i < images.height;
        for (int j = 0; j < Side; ++j) {
          const bool is_inside = has_row && left + j >= 0 && left + j < images.width;
          square.places[i * Side + j] = is_inside ? images.at(image, top + i, left + j) : outside;
        }
      }
      visit(tile, square);
      if (++column < across) continue;
      column = 0;
      if (++row == down) row = 0, ++image;
    }
  }
};

/// A chunk of transformed tiles. Each plane is a matrix with a row for each tile and a column for
/// each channel, and can be either operand of `multiply`.
class Transformed {
 public:
  // A spare row keeps the planes from competing for the same sets of the cache.
  Transformed(Index tiles, Index channels)
      : plane_rows_(tiles + 1),
        channels_(channels),
        packed_(planes * plane_rows_, channels),
        tile_offsets_(tiles, packed_.width()),
        channel_offsets_({divide_up(channels, packed_.width()), packed_.panels().panel_step},
                         {1, 0}, {packed_.width(), 1}),
        zeros_(channels, 0) {}

  template <class Rule>
  void load(const Tiling& tiling, Index first, Index tiles, const Images<float>& images,
            Pair padding) {
    const Index width = packed_.width();
    float* const origin = packed_.at(0, 0);
    tiling.for_each<Rule::inputs>(
        first, tiles, images, padding, zeros_.data(), [&](Index tile, auto& square) {
          for (; square.shift < channels_; square.shift += width) {
            transform<Rule>(
                Planes{origin + tile * width + channel_offsets_[square.shift], plane_rows_ * width},
                square, std::min(width, channels_ - square.shift));
          }
        });
  }

  Panels<float> panels(int plane) const { return packed_.panels(plane * plane_rows_); }
  OffsetMatrix<float> matrix(int plane) const {
    return {panels(plane).data, tile_offsets_.data(), channel_offsets_.data()};
  }
  OffsetMatrix<float> transposed(int plane) const {
    return {panels(plane).data, channel_offsets_.data(), tile_offsets_.data()};
  }

 private:
  Index plane_rows_;
  Index channels_;
  PackedPanels<float> packed_;
  Offsets tile_offsets_;
  Offsets channel_offsets_;
  Scratch<float> zeros_;
};

/// Whether Winograd's method applies, and saves enough multiplications to pay for transforming the
/// tiles and the weights.
inline bool suits(const Images<float>& y, const Images<float>& weight, const ConvGeometry& g) {
  if (weight.height != 3 || weight.width != 3 || g.stride != Pair(1) || g.dilation != Pair(1) ||
      g.groups != 1 || weight.count % channel_multiple != 0 ||
      weight.channels % channel_multiple != 0) {
    return false;
  }
  const Index tiles = Tiling(y).count;
  const Index saved_products = 9 * y.count * y.pixels() - planes * tiles;
  return saved_products >= 4 * tiles + std::min(weight.count, weight.channels);
}

/// Returns a number of tiles that fits in the L2 cache, or a larger number if the weights overflow
/// that cache anyway.
inline Index tiles_per_chunk(const Tiling& tiling, Index inputs, Index outputs) {
  const Index most = inputs * outputs >= Index{128} * 256 ? 132 : 48;
  return round_up(divide_up(tiling.count, divide_up(tiling.count, most)), tile_rows);
}

/// Transforms a convolution's weights into `packed`. With `flipped`, it rotates the filters by 180
/// degrees and swaps input and output channels, which gives the convolution that computes the
/// input's gradient.
inline void transform_weights(const PackedPanels<float>& packed, const Images<float>& weight,
                              bool flipped) {
  const Index inputs = flipped ? weight.count : weight.channels;
  const Index outputs = flipped ? weight.channels : weight.count;
  const Index width = packed.width();
  const Index plane_step = (inputs + 1) * width;
  const Scratch<float> transposed(flipped ? 0 : 9 * inputs * width, 0);
  for (Index column = 0; column < outputs; column += width) {
    const Index used = std::min(width, outputs - column);
    float* panel = packed.at(0, column);
    if (flipped) {
      for (Index k = 0; k < inputs; ++k) {
        transform<FromWeight>(Planes{panel + k * width, plane_step},
                              Planes{weight.at(k, 2, 2) + column, -weight.channels}, used);
      }
    } else {
      transpose(transposed.data(), width, weight.at(column), 9 * inputs, used, 9 * inputs);
      transform<FromWeight>(Planes{panel, plane_step}, Planes{transposed.data(), inputs * width},
                            inputs * width);
    }
  }
}

inline void convolve(const Images<float>& y, const Images<float>& x, const Images<float>& weight,
                     Pair padding, bool flipped, const float* bias, bool relu) {
  PackedPanels<float> weights(planes * (x.channels + 1), y.channels);
  transform_weights(weights, weight, flipped);
  const Tiling tiling(y);
  const Index chunk = tiles_per_chunk(tiling, x.channels, y.channels);
  Transformed input(chunk, x.channels);
  const Index plane_step = chunk * y.channels + channel_multiple;
  const Scratch<float> products(planes * plane_step);
  const Offsets product_rows(chunk, y.channels);
  const Scratch<float> discarded(y.channels, 0);
  for (Index first = 0; first < tiling.count; first += chunk) {
    const Index tiles = std::min(chunk, tiling.count - first);
    input.load<FromInput>(tiling, first, tiles, x, padding);
    for (int plane = 0; plane < planes; ++plane) {
      multiply<float>({.rows = tiles,
                       .columns = y.channels,
                       .depth = x.channels,
                       .a = input.matrix(plane),
                       .b = weights.panels(plane * (x.channels + 1)),
                       .c = products.data() + plane * plane_step,
                       .c_rows = product_rows.data()});
    }
    tiling.for_each<2>(first, tiles, y, 0, discarded.data(), [&](Index tile, const auto& square) {
      transform<ToOutput>(square, Planes{&products[tile * y.channels], plane_step}, y.channels);
      for (float* pixel : square.places) apply_epilogue(pixel, 1, y.channels, bias, relu);
    });
  }
}

inline void backward_filter(const Images<float>& dweight, const Images<float>& dy,
                            const Images<float>& x, Pair padding) {
  const Tiling tiling(dy);
  const Index chunk = tiles_per_chunk(tiling, x.channels, dy.channels);
  Transformed input(chunk, x.channels);
  Transformed grad(chunk, dy.channels);
  const Index plane_step = dy.channels * x.channels + channel_multiple;
  const Scratch<float> sums(planes * plane_step);
  const Offsets sum_rows(dy.channels, x.channels);
  for (Index first = 0; first < tiling.count; first += chunk) {
    const Index tiles = std::min(chunk, tiling.count - first);
    input.load<FromInput>(tiling, first, tiles, x, padding);
    grad.load<FromOutputGradient>(tiling, first, tiles, dy, 0);
    for (int plane = 0; plane < planes; ++plane) {
      multiply<float>({.rows = dy.channels,
                       .columns = x.channels,
                       .depth = tiles,
                       .a = grad.transposed(plane),
                       .b = input.panels(plane),
                       .c = sums.data() + plane * plane_step,
                       .c_rows = sum_rows.data(),
                       .accumulate = first > 0});
    }
  }
  for (Index k = 0; k < dy.channels; ++k) {
    transform<ToWeightGradient>(Planes{dweight.at(k), x.channels},
                                Planes{&sums[k * x.channels], plane_step}, x.channels);
  }
}

}  // namespace lockstep::detail::cpu::winograd
