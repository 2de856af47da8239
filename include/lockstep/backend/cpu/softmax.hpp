#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lockstep/backend/cpu/transpose.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/transcendental.hpp"

namespace lockstep::detail::cpu {

/// Folds `count` values with several partial results, which a loop can keep in vectors.
template <class Total, class T, class Fold>
LOCKSTEP_IN_LOOP inline Total fold_in_lanes(const T* x, Index count, Total start,
                                            const Fold& fold) {
  constexpr Index lanes = 16;
  Total partials[lanes];
  const Index whole = count < 4 * lanes ? 0 : count / lanes * lanes;
  Total total = start;
  if (whole > 0) {
    std::fill_n(partials, lanes, start);
    for (Index first = 0; first < whole; first += lanes) {
      for_each_lane(lanes, [&](Index i) { partials[i] = fold(partials[i], x[first + i]); });
    }
    for (const Total partial : partials) total = fold(total, partial);
  }
  for (Index i = whole; i < count; ++i) total = fold(total, x[i]);
  return total;
}

template <class T>
double sum_in_double(const T* x, Index count) {
  double total = 0;
  vectorized<T>([=, &total]() LOCKSTEP_IN_LOOP {
    total = fold_in_lanes(x, count, 0.0, [](double a, double b) { return a + b; });
  });
  return total;
}

/// Writes `exp(x[i] - peak)` to `values`, where `peak` is the largest `x[i]`, and keeps their
/// `sum`. The peak and the sum stay separate, because adding a large peak to `log(sum)` would round
/// the logarithm away.
template <class T>
struct Exponentials {
  T peak;
  double sum;

  Exponentials(T* values, const T* x, Index count) {
    vectorized<T>([=, this]() LOCKSTEP_IN_LOOP {
      const T most = fold_in_lanes(x, count, -std::numeric_limits<T>::infinity(),
                                   [](T a, T b) { return a < b ? b : a; });
      for_each_lane(count, [&](Index i) { values[i] = math::exponential(x[i] - most); });
      peak = most;
      sum = fold_in_lanes(values, count, 0.0, [](double a, double b) { return a + b; });
    });
  }
};

template <class T>
void softmax_line(T* y, const T* x, Index count, bool log) {
  const Exponentials<T> line(y, x, count);
  if (log) {
    const auto log_sum = T(std::log(line.sum));
    for (Index i = 0; i < count; ++i) y[i] = (x[i] - line.peak) - log_sum;
  } else {
    const auto scale = T(1 / line.sum);
    for (Index i = 0; i < count; ++i) y[i] *= scale;
  }
}

/// Computes the softmax along the middle dimension of [outer, size, inner]. If `inner` exceeds 1,
/// each block is transposed first, so that the elements of a line are adjacent in memory.
template <class T>
void softmax_as(T* y, const T* x, Index outer, Index size, Index inner, bool log) {
  const Index block = size * inner;
  const Scratch<T> transposed(inner > 1 ? 2 * block : 0);
  for (Index i = 0; i < outer; ++i, x += block, y += block) {
    if (inner == 1) {
      softmax_line(y, x, size, log);
      continue;
    }
    transpose(transposed.data(), size, x, inner, size, inner);
    for (Index first = 0; first < block; first += size) {
      softmax_line(&transposed[block + first], &transposed[first], size, log);
    }
    transpose(y, inner, &transposed[block], size, inner, size);
  }
}

inline void softmax(const View& out, const View& in, bool log) {
  if (out.numel() == 0) return;
  const WideOutput y(&out);
  const WideInput x(&in);
  with_wide(in.dtype, [&]<class T>() {
    softmax_as(y.as<T>(), x.as<T>(), in.shape[0], in.shape[1], in.shape[2], log);
  });
}

}  // namespace lockstep::detail::cpu
