#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/pieces.hpp"
#include "lockstep/backend/cpu/softmax.hpp"

namespace lockstep::detail::cpu {

/// Computes the gradient of a softmax, `y * (grad - sum of grad * y)`, or that of its log,
/// `grad - exp(y) * sum of grad`. A first pass takes the sums, in double, and a second writes.
template <class T>
class SoftmaxGradient {
 public:
  SoftmaxGradient(const View& dx, const View& grad, const View& y, bool log)
      : dx_(dx), grad_(grad), y_(y), log_(log) {}

  /// Handles one line of `size` adjacent elements.
  void run_line(Index start, Index size) {
    double total = 0;
    for_each_piece(size, [&](Index first, Index count) {
      total += sum_in_double(terms(start + first, count), count);
    });
    std::fill_n(sums_, std::min(size, piece_size), T(total));
    for_each_piece(size, [&](Index first, Index count) { write(start + first, count); });
  }

  /// Handles `count` lines that lie side by side, each with its `size` elements `step` apart.
  void run_lines(Index start, Index count, Index size, Index step) {
    double totals[piece_size];
    std::fill_n(totals, count, 0.0);
    for (Index c = 0; c < size; ++c) {
      const T* values = terms(start + c * step, count);
      for (Index i = 0; i < count; ++i) totals[i] += values[i];
    }
    for (Index i = 0; i < count; ++i) sums_[i] = T(totals[i]);
    for (Index c = 0; c < size; ++c) write(start + c * step, count);
  }

 private:
  const T* terms(Index first, Index count) {
    const T* grad = grad_.read(first, count);
    if (log_) return grad;
    const T* y = y_.read(first, count);
    T* products = products_;
    vectorized<T>([=]() LOCKSTEP_IN_LOOP {
      for_each_lane(count, [&](Index i) { products[i] = grad[i] * y[i]; });
    });
    return products;
  }

  void write(Index first, Index count) {
    const T* grad = grad_.read(first, count);
    const T* y = y_.read(first, count);
    const T* sums = sums_;
    const bool log = log_;
    dx_.write(first, count, [&](T* dx) {
      vectorized<T>([=]() LOCKSTEP_IN_LOOP {
        if (log) {
          for_each_lane(count,
                        [&](Index i) { dx[i] = grad[i] - math::exponential(y[i]) * sums[i]; });
        } else {
          for_each_lane(count, [&](Index i) { dx[i] = y[i] * (grad[i] - sums[i]); });
        }
      });
    });
  }

  Pieces<T> dx_;
  Pieces<T> grad_;
  Pieces<T> y_;
  T products_[piece_size];
  T sums_[piece_size];  ///< For each element of a piece, the sum of its line.
  bool log_;
};

inline void softmax_backward(const View& dx, const View& grad, const View& y, bool log) {
  const Index size = y.shape[1];
  const Index inner = y.shape[2];
  with_wide(y.dtype, [&]<class T>() {
    SoftmaxGradient<T> gradient(dx, grad, y, log);
    for (Index start = 0, end = y.numel(); start < end; start += size * inner) {
      if (inner == 1) {
        gradient.run_line(start, size);
        continue;
      }
      for_each_piece(inner, [&](Index first, Index count) {
        gradient.run_lines(start + first, count, size, inner);
      });
    }
  });
}

}  // namespace lockstep::detail::cpu
