#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/data/transpose_bytes.hpp"
#include "lockstep/ops/resizing.hpp"

// Resizes images of bytes in fixed point, with PyTorch's rounding: first the width, then the
// height, and to whole bytes after each. A weighted sum of whole rows vectorises, so the width is
// resized in transposed strips. That also separates the channels of an interleaved image.
namespace lockstep::detail::images {

/// The weights that resize one side. Each result has `taps` of them, some of which may be 0.
struct FixedWeights {
  FixedWeights(Index from, Index to, ResizeFilter filter, bool antialias) : first(to, from) {
    const double step = static_cast<double>(from) / static_cast<double>(to);
    const std::vector<Resizing::Tap> list =
        Resizing{from, to, step, filter, false, antialias}.taps();
    for (const Resizing::Tap& tap : list) {
      first[tap.to] = std::min(first[tap.to], tap.from);
      taps = std::max(taps, tap.from - first[tap.to] + 1);
    }
    for (Index& start : first) start = std::min(start, from - taps);
    std::vector<double> exact(to * taps);
    for (const Resizing::Tap& tap : list) {
      exact[tap.to * taps + tap.from - first[tap.to]] += tap.weight;
    }
    // PyTorch takes as many bits as let the largest weight fit in 16.
    const double largest = *std::max_element(exact.begin(), exact.end());
    while (bits < 22 && largest * (2 << bits) + 0.5 < 32768) ++bits;
    weights.reserve(exact.size());
    for (const double weight : exact) {
      weights.push_back(
          static_cast<std::int32_t>(weight * (1 << bits) + (weight < 0 ? -0.5 : 0.5)));
    }
  }

  std::vector<Index> first;
  std::vector<std::int32_t> weights;
  Index taps = 1;
  int bits = 0;
};

/// The rows of a strip, and the bytes of the widest vector.
inline constexpr Index strip_rows = 64;

/// Writes the results from `begin` to `end` as rows of `length` bytes, a multiple of `strip_rows`.
/// Each is a weighted sum of rows of `in`, which are `step` apart.
inline void weigh_rows(std::uint8_t* out, const std::uint8_t* in, Index step, Index length,
                       const FixedWeights& side, Index begin, Index end) {
  cpu::with_lanes<std::int32_t>([=, first = side.first.data(), weights = side.weights.data(),
                                 taps = side.taps, bits = side.bits]<int Lanes>() LOCKSTEP_IN_LOOP {
    // Each lane holds four pixels, which shifts take apart, so that no lane needs a neighbour.
    using Words = cpu::Vector<std::int32_t, Lanes>;
    for (Index row = begin; row < end; ++row) {
      for (Index x = 0; x < length; x += 4 * Lanes) {
        Words sums[4]{};
        for (Index tap = 0; tap < taps; ++tap) {
          const Words pixels = Words::load(
              reinterpret_cast<const std::int32_t*>(in + (first[row] + tap) * step + x));
          cpu::unrolled<4>([&](int i) LOCKSTEP_IN_LOOP {
            sums[i].add_product(weights[row * taps + tap], {(pixels.lanes >> (8 * i)) & 255});
          });
        }
        Words packed{};
        cpu::unrolled<4>([&](int i) LOCKSTEP_IN_LOOP {
          // The sign bits clamp the result to a byte's range.
          Words level{(sums[i].lanes + (1 << (bits - 1))) >> bits};
          level.lanes &= ~(level.lanes >> 31);
          packed.lanes |= ((level.lanes | ((255 - level.lanes) >> 31)) & 255) << (8 * i);
        });
        packed.store(reinterpret_cast<std::int32_t*>(out + (row - begin) * length + x));
      }
    }
  });
}

/// Resizes bytes [channels, height, width] of any layout, and returns them in row-major order.
inline Array resized_bytes(Array in, Pair size, ResizeFilter filter, bool antialias) {
  const Index channels = in.shape[0];
  const Index height = in.shape[1];
  const Index width = in.shape[2];
  const bool is_interleaved = in.strides[0] == 1 && in.strides[2] == channels;
  if (!is_interleaved && in.strides[2] != 1) in = as_row_major(in);
  const auto allocate = [&](const Shape& shape) {
    return empty_array(shape, DType::uint8, in.device());
  };
  const Array out = allocate({channels, size.height, size.width});
  const Index pitch = cpu::round_up(size.width, strip_rows);
  const Array resized_rows = allocate({channels, height, pitch});
  const Array strip = full_array({channels * width, strip_rows}, 0, DType::uint8, in.device());
  const Array results = allocate({pitch, strip_rows});
  auto* const rows = resized_rows.as<std::uint8_t>();
  auto* const columns = strip.as<std::uint8_t>();
  auto* const sums = results.as<std::uint8_t>();

  const FixedWeights across(width, size.width, filter, antialias);
  for (Index top = 0; top < height; top += strip_rows) {
    const Index count = std::min(strip_rows, height - top);
    const std::uint8_t* source = in.as<std::uint8_t>() + top * in.strides[1];
    if (is_interleaved) {
      transpose_bytes(columns, strip_rows, source, in.strides[1], count, channels * width);
    }
    for (Index c = 0; c < channels; ++c) {
      if (is_interleaved) {
        weigh_rows(sums, columns + c * strip_rows, channels * strip_rows, strip_rows, across, 0,
                   size.width);
      } else {
        transpose_bytes(columns, strip_rows, source + c * in.strides[0], in.strides[1], count,
                        width);
        weigh_rows(sums, columns, strip_rows, strip_rows, across, 0, size.width);
      }
      transpose_bytes(rows + (c * height + top) * pitch, pitch, sums, strip_rows, size.width,
                      count);
    }
  }

  const FixedWeights down(height, size.height, filter, antialias);
  for (Index c = 0; c < channels; ++c) {
    for (Index top = 0; top < size.height; top += strip_rows) {
      const Index end = std::min(top + strip_rows, size.height);
      weigh_rows(sums, rows + c * height * pitch, pitch, pitch, down, top, end);
      for (Index y = top; y < end; ++y) {
        std::memcpy(out.as<std::uint8_t>() + (c * size.height + y) * size.width,
                    sums + (y - top) * pitch, size.width);
      }
    }
  }
  return out;
}

}  // namespace lockstep::detail::images
