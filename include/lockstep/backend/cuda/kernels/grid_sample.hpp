#pragma once

#include <algorithm>

#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/grid_points.hpp"
#include "lockstep/backend/cuda/kernels/sort.hpp"

// Reads images at the points of a grid. The images' gradient would round differently each time if
// it were added with atomics. So the taps are sorted by their pixel, and each pixel's thread adds
// its terms in order.
namespace lockstep::detail::cuda {

template <class T>
struct GridSampleBody {
  static constexpr bool is_register_bound = sizeof(T) == 8;
  static constexpr int lanes = ChannelGroups::size;

  GridPoints<T> points;
  ChannelGroups places;
  T* y;
  const T* x;
  Index pixels;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < places.items; i += threads_in_grid()) {
      const ChannelGroups::Place at = places[i];
      const auto point = points.locate(at.image, at.position);
      Pack<T, lanes> sums{};
      LOCKSTEP_NO_UNROLL
      for (int tap = 0; tap < points.taps; ++tap) {
        const Index offset = points.offset(point, tap);
        const T weight = points.weight(point, tap);
        LOCKSTEP_UNROLL
        for (int lane = 0; lane < lanes; ++lane) {
          const bool is_read = offset >= 0 && lane < at.count;
          sums[lane] += weight * (is_read ? x[(at.plane + lane) * pixels + offset] : T(0));
        }
      }
      const Index length = places.length.value;
      store(y + at.plane * length + at.position, at.count, {length}, sums);
    }
  }
};

/// Each thread takes one point. It writes the gradient of its coordinates unless `dgrid` is null,
/// and lists its taps unless `offsets` is.
template <class T>
struct GridPointGradientBody {
  static constexpr bool is_register_bound = true;

  GridPoints<T> points;
  Index count;
  Index* offsets;
  T* weights;
  const T* dy;
  Index channels;
  T* dgrid = nullptr;
  Index strides[3] = {};
  const T* x = nullptr;
  Index pixels = 0;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      Index n = i;
      const Index p = points.count.divmod(n);
      const auto point = points.locate(n, p);
      T sums[3] = {};
      LOCKSTEP_NO_UNROLL
      for (int tap = 0; tap < points.taps; ++tap) {
        const Index offset = points.offset(point, tap);
        if (offsets != nullptr) {
          offsets[i * points.taps + tap] = offset;
          weights[i * points.taps + tap] = points.weight(point, tap);
        }
        if (dgrid == nullptr) continue;
        T product = 0;
        for (Index plane = n * channels; plane < (n + 1) * channels; ++plane) {
          const T pixel = offset >= 0 ? x[plane * pixels + offset] : T(0);
          product += dy[plane * points.count.value + p] * pixel;
        }
        LOCKSTEP_UNROLL
        for (int a = 0; a < 3; ++a) sums[a] += product * points.weight(point, tap, a);
      }
      LOCKSTEP_UNROLL
      for (int a = 0; a < 3; ++a) {
        if (dgrid == nullptr || a >= points.axis_count) continue;
        dgrid[n * strides[0] + p * strides[1] + a * strides[2]] = sums[a];
      }
    }
  }
};

template <class T>
struct GridSpreadBody {
  static constexpr int lanes = ChannelGroups::size;

  ChannelGroups places;
  KeyedLines sorted;  ///< Each image's taps, by their offset.
  const T* weights;
  Divisor taps;
  Index points;
  T* dx;
  const T* dy;

  __device__ void operator()() const {
    const Index length = points * taps.value;
    for (Index i = thread_in_grid(); i < places.items; i += threads_in_grid()) {
      const ChannelGroups::Place at = places[i];
      const Index line = at.image * length;
      const Key* keys = sorted.keys + line;
      const Key key = static_cast<Key>(at.position) ^ sign_bit;
      Pack<T, lanes> sums{};
      for (Index k = keys_before(keys, length, key, false); k < length && keys[k] == key; ++k) {
        const Index tap = sorted.positions[line + k];
        const Pack<T, lanes> terms =
            load<lanes>(dy + at.plane * points + taps.quotient(tap), at.count, {points});
        LOCKSTEP_UNROLL
        for (int lane = 0; lane < lanes; ++lane) sums[lane] += weights[line + tap] * terms[lane];
      }
      const Index pixels = places.length.value;
      store(dx + at.plane * pixels + at.position, at.count, {pixels}, sums);
    }
  }
};

inline void grid_sample(const Launcher& launcher, const View& y, const View& x, const View& grid,
                        const GridSampling& sampling) {
  with_floating(grid.dtype, [&]<class Element>() {
    using T = Wide<Element>;
    const ChannelGroups places(y.shape);
    launcher.for_each(places.items, GridSampleBody<T>{GridPoints<T>(grid, sampling), places,
                                                      y.as<T>(), x.as<T>(), x.shape[2]});
  });
}

template <class T>
void grid_sample_backward_as(const Launcher& launcher, const View* dx, const View* dgrid,
                             const View& dy, const View* x, const View& grid,
                             const GridSampling& sampling) {
  const GridPoints<T> points(grid, sampling);
  const Index count = grid.shape[0] * grid.shape[1];
  const Index listed = dx != nullptr ? count * points.taps : 0;
  const Scratch offsets = launcher.scratch<Index>(listed);
  const Scratch weights = launcher.scratch<T>(listed);
  GridPointGradientBody<T> body{
      points,          count,      listed > 0 ? offsets.as<Index>() : nullptr,
      weights.as<T>(), dy.as<T>(), dy.shape[1]};
  if (dgrid != nullptr) {
    body.dgrid = dgrid->as<T>();
    std::copy_n(dgrid->strides.begin(), 3, body.strides);
    body.x = x->as<T>();
    body.pixels = x->shape[2];
  }
  launcher.for_each(count, body);
  if (dx == nullptr) return;
  if (count == 0) return fill(launcher, *dx, 0);
  const Shape lines{grid.shape[0], grid.shape[1] * points.taps};
  const View keys{body.offsets, DType::int64, lines, row_major_strides(lines)};
  const SortedLines sorted(launcher, keys, 1, KeyReader{keys.data, DType::int64});
  const ChannelGroups places(dx->shape);
  launcher.for_each(places.items,
                    GridSpreadBody<T>{places, sorted.lines(), body.weights, Divisor(points.taps),
                                      grid.shape[1], dx->as<T>(), body.dy});
}

inline void grid_sample_backward(const Launcher& launcher, const View* dx, const View* dgrid,
                                 const View& dy, const View* x, const View& grid,
                                 const GridSampling& sampling) {
  with_floating(grid.dtype, [&]<class T>() {
    grid_sample_backward_as<Wide<T>>(launcher, dx, dgrid, dy, x, grid, sampling);
  });
}

}  // namespace lockstep::detail::cuda
