#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/images.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cpu {

/// The extent of a pooling window along one axis. Its taps (positions in the window) in [first,
/// last) fall inside the image. `origin` is the image coordinate of tap 0.
struct WindowSpan {
  Index origin;
  Index first = 0;
  Index last;

  WindowSpan(Index output, Index size, Index kernel, Index stride, Index padding, Index dilation)
      : origin(output * stride - padding), last(kernel) {
    while (first < last && origin + first * dilation < 0) ++first;
    while (first < last && origin + (last - 1) * dilation >= size) --last;
  }
};

/// One output pixel's window.
struct Window {
  const PoolGeometry& g;
  WindowSpan down;
  WindowSpan across;

  /// Returns the number of the first tap inside the image, or 0 if there is none.
  Index first_tap() const {
    const bool is_empty = down.first == down.last || across.first == across.last;
    return is_empty ? 0 : down.first * g.kernel.width + across.first;
  }

  /// Calls `visit(tap's number, tap's pixel)` for each tap inside the image.
  template <class T, class Visit>
  LOCKSTEP_IN_LOOP void for_each_tap(const Images<T>& x, Index image, const Visit& visit) const {
    for (Index r = down.first; r < down.last; ++r) {
      for (Index s = across.first; s < across.last; ++s) {
        visit(r * g.kernel.width + s, x.at(image, down.origin + r * g.dilation.height,
                                           across.origin + s * g.dilation.width));
      }
    }
  }
};

/// Calls `visit(offset in y, window)` for each pixel of one image of `y`.
template <class T, class Visit>
LOCKSTEP_IN_LOOP inline void for_each_window(const Images<T>& y, const Images<T>& x, Index image,
                                             const PoolGeometry& g, const Visit& visit) {
  for (Index row = 0; row < y.height; ++row) {
    const WindowSpan down(row, x.height, g.kernel.height, g.stride.height, g.padding.height,
                          g.dilation.height);
    for (Index column = 0; column < y.width; ++column) {
      const WindowSpan across(column, x.width, g.kernel.width, g.stride.width, g.padding.width,
                              g.dilation.width);
      visit(y.offset(image, row, column), Window{g, down, across});
    }
  }
}

/// Calls `visit.template operator()<T, Winner>()`, with the type to compute in and the type that
/// stores the position of each maximum.
template <class Visitor>
void with_pool_types(DType dtype, DType winner, const Visitor& visit) {
  if (winner == DType::uint8) {
    with_wide(dtype, [&]<class T>() { visit.template operator()<T, std::uint8_t>(); });
  } else {
    with_wide(dtype, [&]<class T>() { visit.template operator()<T, std::int64_t>(); });
  }
}

/// The type that holds a tap's number during the search. A byte is widened to the size of a float,
/// so that one vector mask selects both the value and the number.
template <class Winner>
using TapNumber = std::conditional_t<sizeof(Winner) == 1, std::int32_t, Winner>;

inline constexpr Index pooled_together = 32;

/// Pools `count` channels of one window, starting at channel `first`. `count` is at most
/// `pooled_together`, so that the running maxima can stay in registers.
template <class T, class Winner>
LOCKSTEP_IN_LOOP inline void pool_channels(T* y, Winner* winners, const Images<T>& x, Index image,
                                           Index first, Index count, const Window& window) {
  using Tap = TapNumber<Winner>;
  T best[pooled_together];
  Tap best_tap[pooled_together];
  std::fill_n(best, pooled_together, -std::numeric_limits<T>::infinity());
  std::fill_n(best_tap, pooled_together, Tap(window.first_tap()));
  window.for_each_tap(x, image, [&](Index tap, const T* pixel) LOCKSTEP_IN_LOOP {
    prefetch_ahead(pixel + first, pooled_together);
    for_each_lane(count, [&](Index c) {
      const T value = pixel[first + c];
      const T held = best[c];
      const Tap wins = -Tap((value > held) | math::is_nan(value));
      best[c] = math::Maximum::apply(held, value);
      best_tap[c] = (Tap(tap) & wins) | (best_tap[c] & ~wins);
    });
  });
  for_each_lane(count, [&](Index c) {
    y[first + c] = best[c];
    winners[first + c] = Winner(best_tap[c]);
  });
}

template <class T, class Winner>
void max_pool_as(const Images<T>& y, Winner* winners, const Images<T>& x, const PoolGeometry& g) {
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    for (Index image = 0; image < y.count; ++image) {
      for_each_window(y, x, image, g, [&](Index at, const Window& window) LOCKSTEP_IN_LOOP {
        const auto pool = [&](Index first, Index count) LOCKSTEP_IN_LOOP {
          pool_channels(y.data + at, winners + at, x, image, first, count, window);
        };
        const Index rest = y.channels % pooled_together;
        for (Index c = 0; c < y.channels - rest; c += pooled_together) pool(c, pooled_together);
        if (rest > 0) pool(y.channels - rest, rest);
      });
    }
  });
}

template <class T, class Winner>
void max_pool_backward_as(const Images<T>& dx, const Images<T>& dy, const Winner* winners,
                          const PoolGeometry& g) {
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    for (Index image = 0; image < dx.count; ++image) {
      std::fill_n(dx.at(image), dx.image_size(), T(0));
      for_each_window(dy, dx, image, g, [&](Index at, const Window& window) LOCKSTEP_IN_LOOP {
        window.for_each_tap(dx, image, [&](Index tap, T* pixel) LOCKSTEP_IN_LOOP {
          for_each_lane(dy.channels, [&](Index c) {
            pixel[c] += kept_if(winners[at + c] == Winner(tap), dy.data[at + c]);
          });
        });
      });
    }
  });
}

template <class T, class Winner>
void max_pool_select_as(const Images<T>& y, const Images<T>& x, const Winner* winners,
                        const PoolGeometry& g) {
  std::fill_n(y.data, y.count * y.image_size(), T(0));
  for (Index image = 0; image < y.count; ++image) {
    for_each_window(y, x, image, g, [&](Index at, const Window& window) {
      window.for_each_tap(x, image, [&](Index tap, const T* pixel) {
        for (Index c = 0; c < y.channels; ++c) {
          if (winners[at + c] == Winner(tap)) y.data[at + c] = pixel[c];
        }
      });
    });
  }
}

inline void max_pool(const View& y, const View& winners, const View& x, const PoolGeometry& g) {
  if (y.numel() == 0) return;
  const WideOutput output(&y);
  const WideInput input(&x);
  with_pool_types(x.dtype, winners.dtype, [&]<class T, class Winner>() {
    max_pool_as(Images<T>(output), winners.as<Winner>(), Images<T>(input), g);
  });
}

inline void max_pool_backward(const View& dx, const View& dy, const View& winners,
                              const PoolGeometry& g) {
  if (dx.numel() == 0) return;
  const WideOutput result(&dx);
  const WideInput grad(&dy);
  with_pool_types(dy.dtype, winners.dtype, [&]<class T, class Winner>() {
    max_pool_backward_as(Images<T>(result), Images<T>(grad), winners.as<Winner>(), g);
  });
}

inline void max_pool_select(const View& y, const View& x, const View& winners,
                            const PoolGeometry& g) {
  if (y.numel() == 0) return;
  const WideOutput output(&y);
  const WideInput input(&x);
  with_pool_types(x.dtype, winners.dtype, [&]<class T, class Winner>() {
    max_pool_select_as(Images<T>(output), Images<T>(input), winners.as<Winner>(), g);
  });
}

}  // namespace lockstep::detail::cpu
