#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"
#include "lockstep/backend/math/elementwise.hpp"

// Max pooling of channels-last images. A thread takes one pack of one pixel's channels. A *tap* is
// a position within a window, and a window's *winner* is the tap of its maximum.
namespace lockstep::detail::cuda {

/// The geometry of the windows along the height or the width.
struct PoolAxis {
  Divisor inputs;
  Divisor outputs;
  Divisor kernel;
  Divisor stride;
  Index padding;
  Divisor dilation;

  /// Returns the input position that a window's tap reads, or -1 if that is in the padding.
  __device__ Index input_at(Index output, Index tap) const {
    const Index input = output * stride.value - padding + tap * dilation.value;
    return input >= 0 && input < inputs.value ? input : -1;
  }

  /// Calls `visit(output, tap)` for each window that covers an input.
  template <class Visit>
  __device__ void for_each_window_over(Index input, const Visit& visit) const {
    const Index reach = (kernel.value - 1) * dilation.value;
    const Index padded = input + padding;
    Index output = padded > reach ? stride.quotient(padded - reach - 1) + 1 : 0;
    for (; output < outputs.value && output * stride.value <= padded; ++output) {
      Index tap = padded - output * stride.value;
      if (dilation.divmod(tap) == 0) visit(output, static_cast<int>(tap));
    }
  }
};

/// A thread's pack: `count` channels of one pixel, from `channel` on.
struct PoolPixel {
  Index image;
  Index row;
  Index column;
  Index channel;
  int count;
};

/// The index arithmetic and the winners' array, which all three pooling kernels use.
template <class T>
struct Pooling {
  static constexpr int lanes = lanes_of<T>;
  using Taps = Pack<int, lanes>;

  PoolAxis down;
  PoolAxis across;
  Index channels;
  Divisor packs_per_pixel;
  Access access;
  void* winners;
  Access winner_access;
  bool winners_are_bytes;

  Pooling(const View& x, const View& y, const View& winner_view, const PoolGeometry& g)
      : down{Divisor(x.shape[2]),      Divisor(y.shape[2]), Divisor(g.kernel.height),
             Divisor(g.stride.height), g.padding.height,    Divisor(g.dilation.height)},
        across{Divisor(x.shape[3]),     Divisor(y.shape[3]), Divisor(g.kernel.width),
               Divisor(g.stride.width), g.padding.width,     Divisor(g.dilation.width)},
        channels(x.shape[1]),
        packs_per_pixel(ceil_div(channels, lanes)),
        access(row_access<T>(channels, {x.data, y.data})),
        winners(winner_view.data),
        winner_access{1, can_pack(winners, size_of(winner_view.dtype), lanes, channels)},
        winners_are_bytes(winner_view.dtype == DType::uint8) {}

  Index packs_in(const View& images) const {
    return images.numel() / channels * packs_per_pixel.value;
  }

  __device__ PoolPixel pixel_of(Index pack, const Divisor& height, const Divisor& width) const {
    const Index channel = packs_per_pixel.divmod(pack) * lanes;
    const Index column = width.divmod(pack);
    const Index row = height.divmod(pack);
    return {pack, row, column, channel, lanes_before(channels, channel, lanes)};
  }

  __device__ Index in_input(const PoolPixel& p, Index row, Index column) const {
    return ((p.image * down.inputs.value + row) * across.inputs.value + column) * channels +
           p.channel;
  }
  __device__ Index in_output(const PoolPixel& p, Index row, Index column) const {
    return ((p.image * down.outputs.value + row) * across.outputs.value + column) * channels +
           p.channel;
  }

  /// Returns the offset in the input that a window's tap reads, or -1 if that is in the padding.
  __device__ Index tap_offset(const PoolPixel& p, Index tap) const {
    const Index column = across.input_at(p.column, across.kernel.divmod(tap));
    const Index row = down.input_at(p.row, tap);
    return row >= 0 && column >= 0 ? in_input(p, row, column) : -1;
  }

  __device__ Taps load_winners(Index offset, int count) const {
    const auto read = [&](const auto* all) {
      return converted<int>(load<lanes>(all + offset, count, winner_access));
    };
    return winners_are_bytes ? read(static_cast<const std::uint8_t*>(winners))
                             : read(static_cast<const Index*>(winners));
  }

  __device__ void store_winners(Index offset, int count, const Taps& taps) const {
    if (winners_are_bytes) {
      store(static_cast<std::uint8_t*>(winners) + offset, count, winner_access,
            converted<std::uint8_t>(taps));
    } else {
      store(static_cast<Index*>(winners) + offset, count, winner_access, converted<Index>(taps));
    }
  }
};

/// The maximum of some taps of a window, and its tap, which is -1 until one has been read.
template <class W>
struct PoolWinner {
  W value = W(-INFINITY);
  int tap = -1;

  /// Returns the better of two, where `first` has the earlier tap. NaN wins, and a tie keeps
  /// `first`.
  __device__ static PoolWinner in_order(PoolWinner first, PoolWinner second) {
    const bool wins = first.tap < 0 || second.value > first.value || math::is_nan(second.value);
    return wins ? second : first;
  }
};

/// An item is a pack of the output and a term is a tap, so even a few large windows fill the GPU.
template <class T>
struct MaxPoolBody {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;
  using Winner = PoolWinner<W>;

  Tiling tiling;
  Pooling<T> pool;
  T* y;
  const T* x;

  __device__ void operator()() const {
    const PoolPixel p = pool.pixel_of(tiling.item(), pool.down.outputs, pool.across.outputs);
    Winner so_far[lanes];
    for (Index tap = tiling.first_term(); tap < tiling.terms; tap += tiling.term_stride()) {
      const Index offset = pool.tap_offset(p, tap);
      if (offset < 0) continue;
      const auto values = converted<W>(load<lanes>(x + offset, p.count, pool.access));
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        so_far[lane] = Winner::in_order(so_far[lane], {values[lane], static_cast<int>(tap)});
      }
    }
    const auto merge = [](Winner a, Winner b) {
      return a.tap < b.tap ? Winner::in_order(a, b) : Winner::in_order(b, a);
    };
    if (!tiling.reduce_item(so_far, lanes, Winner{}, merge)) return;
    Pack<W, lanes> best;
    Pack<int, lanes> winners;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      best[lane] = so_far[lane].value;
      winners[lane] = so_far[lane].tap >= 0 ? so_far[lane].tap : 0;
    }
    const Index offset = pool.in_output(p, p.row, p.column);
    store(y + offset, p.count, pool.access, converted<T>(best));
    pool.store_winners(offset, p.count, winners);
  }
};

/// Reads `x` at each window's winner.
template <class T>
struct MaxPoolSelectBody {
  static constexpr int lanes = lanes_of<T>;

  Pooling<T> pool;
  Index packs;
  T* y;
  const T* x;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < packs; i += threads_in_grid()) {
      const PoolPixel p = pool.pixel_of(i, pool.down.outputs, pool.across.outputs);
      const Index own = pool.in_output(p, p.row, p.column);
      const Pack<int, lanes> winners = pool.load_winners(own, p.count);
      Pack<T> chosen{};
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        const Index offset = pool.tap_offset(p, winners[lane]);
        if (lane < p.count && offset >= 0) chosen[lane] = x[offset + lane];
      }
      store(y + own, p.count, pool.access, chosen);
    }
  }
};

/// Each input element sums the gradients of the windows that it won. It has one writer, so
/// overlapping windows need no atomic additions.
template <class T>
struct MaxPoolBackwardBody {
  static constexpr int lanes = lanes_of<T>;

  Pooling<T> pool;
  Index packs;
  T* dx;
  const T* dy;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < packs; i += threads_in_grid()) {
      const PoolPixel p = pool.pixel_of(i, pool.down.inputs, pool.across.inputs);
      Pack<Wide<T>, lanes> sums{};
      pool.down.for_each_window_over(p.row, [&](Index row, int r) {
        pool.across.for_each_window_over(p.column, [&](Index column, int s) {
          const int tap = r * static_cast<int>(pool.across.kernel.value) + s;
          const Index offset = pool.in_output(p, row, column);
          const Pack<int, lanes> winners = pool.load_winners(offset, p.count);
          const Pack<T> grads = load<lanes>(dy + offset, p.count, pool.access);
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            if (winners[lane] == tap) sums[lane] += grads[lane];
          }
        });
      });
      store(dx + pool.in_input(p, p.row, p.column), p.count, pool.access, converted<T>(sums));
    }
  }
};

/// Launches a body with a thread for each pack of `out`. `x` and `y` are `out` and `in` again: `x`
/// is the one with the shape of the pooling's input, and `y` the one with that of its output.
template <template <class> class Body>
void launch_pooling(const Launcher& launcher, const View& out, const View& in, const View& x,
                    const View& y, const View& winners, const PoolGeometry& geometry) {
  if (out.numel() == 0) return;
  with_floating(out.dtype, [&]<class T>() {
    const Pooling<T> pool(x, y, winners, geometry);
    const Index packs = pool.packs_in(out);
    launcher.for_each(packs, Body<T>{pool, packs, out.as<T>(), in.as<T>()});
  });
}

inline void max_pool(const Launcher& launcher, const View& y, const View& winners, const View& x,
                     const PoolGeometry& geometry) {
  if (y.numel() == 0) return;
  with_floating(y.dtype, [&]<class T>() {
    using Body = MaxPoolBody<T>;
    const Pooling<T> pool(x, y, winners, geometry);
    const Tiling tiling(launcher, pool.packs_in(y), geometry.kernel.height * geometry.kernel.width,
                        Adjacent::items);
    launch_tiles(launcher, Body{tiling, pool, y.as<T>(), x.as<T>()},
                 Body::lanes * sizeof(typename Body::Winner));
  });
}

inline void max_pool_backward(const Launcher& launcher, const View& dx, const View& dy,
                              const View& winners, const PoolGeometry& geometry) {
  launch_pooling<MaxPoolBackwardBody>(launcher, dx, dy, dx, dy, winners, geometry);
}

inline void max_pool_select(const Launcher& launcher, const View& y, const View& x,
                            const View& winners, const PoolGeometry& geometry) {
  launch_pooling<MaxPoolSelectBody>(launcher, y, x, x, y, winners, geometry);
}

}  // namespace lockstep::detail::cuda
