#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/fused_kernels.hpp"
#include "lockstep/backend/math/elementwise.hpp"

// Pooling along the middle dimension of row-major [outer, size, inner]. The loops vectorise along
// `inner`, and have a scalar form for when that is 1.
namespace lockstep::detail::cpu {

template <class T>
void axis_means_as(T* y, const T* x, const Shape& shape, AxisWindows windows) {
  const Index outer = shape[0];
  const Index size = shape[1];
  const Index inner = shape[2];
  const Scratch<double> scratch(inner);
  vectorized<T>([=, sums = scratch.data()]() LOCKSTEP_IN_LOOP {
    T* to = y;
    for (const T* line = x; line != x + outer * size * inner; line += size * inner) {
      for (const AxisWindow& window : windows) {
        const double scale = window.scale;
        if (inner == 1) {
          double sum = 0;
          for (Index at = window.begin; at < window.end; ++at) sum += line[at];
          *to++ = static_cast<T>(sum * scale);
          continue;
        }
        const T* row = line + window.begin * inner;
        for_each_lane(inner, [&](Index i) { sums[i] = row[i]; });
        for (row += inner; row != line + window.end * inner; row += inner) {
          for_each_lane(inner, [&](Index i) { sums[i] += row[i]; });
        }
        for_each_lane(inner, [&](Index i) { to[i] = static_cast<T>(sums[i] * scale); });
        to += inner;
      }
    }
  });
}

template <class T>
void axis_means_backward_as(T* dx, const T* dy, const Shape& shape, AxisWindows windows) {
  const Index outer = shape[0];
  const Index size = shape[1];
  const Index inner = shape[2];
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    const T* from = dy;
    for (T* line = dx; line != dx + outer * size * inner; line += size * inner) {
      std::fill_n(line, size * inner, T(0));
      for (const AxisWindow& window : windows) {
        const auto scale = static_cast<T>(window.scale);
        T* row = line + window.begin * inner;
        if (inner == 1) {
          for_each_lane(window.end - window.begin,
                        [row, share = *from * scale](Index i) { row[i] += share; });
        } else {
          for (; row != line + window.end * inner; row += inner) {
            for_each_lane(inner, [&](Index i) { row[i] += from[i] * scale; });
          }
        }
        from += inner;
      }
    }
  });
}

/// Returns the position of the maximum among `line[at * step]`.
template <class T>
Index window_winner(const T* line, Index step, const AxisWindow& window) {
  T best = line[window.begin * step];
  Index winner = window.begin;
  // In a short window a new maximum is too frequent for a branch, so this loop has none.
  if (window.end - window.begin <= 64) {
    T greatest = best;
    bool has_nan = math::is_nan(best);
    for (Index at = window.begin + 1; at < window.end; ++at) {
      const T value = line[at * step];
      winner = std::max(winner, at * Index{value > greatest});
      greatest = std::max(greatest, value);
      has_nan |= math::is_nan(value);
    }
    if (!has_nan) return winner;
    winner = window.begin;
  }
  for (Index at = window.begin + 1; at < window.end; ++at) {
    const T value = line[at * step];
    if (value <= best || (math::is_nan(best) && !math::is_nan(value))) continue;
    best = value;
    winner = at;
  }
  return winner;
}

inline void axis_means(const View& y, const View& x, AxisWindows windows) {
  with_wide(x.dtype, [&]<class T>() { axis_means_as(y.as<T>(), x.as<T>(), x.shape, windows); });
}

inline void axis_means_backward(const View& dx, const View& dy, AxisWindows windows) {
  with_wide(dx.dtype,
            [&]<class T>() { axis_means_backward_as(dx.as<T>(), dy.as<T>(), dx.shape, windows); });
}

inline void axis_winners(const View& winners, const View& x, AxisWindows windows) {
  const WideInput input(&x);
  const Index inner = x.shape[2];
  with_wide(x.dtype, [&]<class T>() {
    auto* to = winners.as<std::int64_t>();
    for (Index outer = 0; outer < x.shape[0]; ++outer) {
      const T* line = input.as<T>() + outer * x.shape[1] * inner;
      for (const AxisWindow& window : windows) {
        for (Index i = 0; i < inner; ++i) *to++ = window_winner(line + i, inner, window);
      }
    }
  });
}

}  // namespace lockstep::detail::cpu
