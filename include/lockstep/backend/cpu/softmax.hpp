#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/transpose.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/faults.hpp"
#include "lockstep/backend/math/transcendental.hpp"

namespace lockstep::detail::cpu {

/// Folds `count` values with several partial results, which a loop can keep in vectors.
template <class Total, class T, class Fold>
LOCKSTEP_INLINE inline Total fold_in_lanes(const T* x, Index count, Total start, const Fold& fold) {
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

/// The exponentials of a line less its peak. The peak and their sum are kept apart, because adding
/// a large peak to the logarithm would round the logarithm away.
template <class T>
struct Exponentials {
  T peak;
  double sum;

  Exponentials(T* values, const T* x, Index count) {
    vectorized<T>([=, this]() LOCKSTEP_INLINE {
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

/// Lines that are not adjacent in memory are turned so that they are.
template <class T>
void softmax_as(T* y, const T* x, Index outer, Index size, Index inner, bool log) {
  const Index block = size * inner;
  const Scratch<T> turned(inner > 1 ? 2 * block : 0);
  for (Index i = 0; i < outer; ++i, x += block, y += block) {
    if (inner == 1) {
      softmax_line(y, x, size, log);
      continue;
    }
    transpose(turned.data(), size, x, inner, size, inner);
    for (Index first = 0; first < block; first += size) {
      softmax_line(&turned[block + first], &turned[first], size, log);
    }
    transpose(y, inner, &turned[block], size, inner, size);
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

/// A row's loss is `-(hit(label) * log p[label] + sum over c of spread(c) * log p[c])`.
template <class T>
class Targets {
 public:
  explicit Targets(const CrossEntropy& in)
      : in_(in),
        classes_(in.logits->shape[1]),
        weights_(in.class_weights != nullptr ? in.class_weights->as<T>() : nullptr) {}

  bool is_ignored(Index row) const { return in_.targets->as<Index>()[row] == in_.ignore_index; }
  Index label(Index row) const {
    const Index value = in_.targets->as<Index>()[row];
    if (value < 0 || value >= classes_) fail_label(value, classes_);
    return value;
  }
  bool is_smoothed() const { return in_.label_smoothing != 0; }
  T weight(Index c) const { return weights_ != nullptr ? weights_[c] : T(1); }
  double hit(Index c) const { return (1 - in_.label_smoothing) * weight(c); }
  double spread(Index c) const { return in_.label_smoothing / double(classes_) * weight(c); }

 private:
  const CrossEntropy& in_;
  Index classes_;
  const T* weights_;
};

template <class T>
void cross_entropy_as(T* rows, const T* logits, const CrossEntropy& in) {
  const Targets<T> targets(in);
  const Index count = in.logits->shape[0];
  const Index classes = in.logits->shape[1];
  const Scratch<T> unused(classes);
  for (Index row = 0; row < count; ++row) {
    const T* x = logits + row * classes;
    const Exponentials<T> line(unused.data(), x, classes);
    const double log_sum = std::log(line.sum);
    const auto log_probability = [&](Index c) { return (x[c] - line.peak) - log_sum; };
    double loss = 0;
    T weight = 0;
    if (!targets.is_ignored(row)) {
      const Index label = targets.label(row);
      weight = targets.weight(label);
      loss -= targets.hit(label) * log_probability(label);
      for (Index c = 0; targets.is_smoothed() && c < classes; ++c) {
        loss -= targets.spread(c) * log_probability(c);
      }
    }
    rows[row] = T(loss);
    rows[count + row] = weight;
    rows[2 * count + row] = T(line.peak + log_sum);
  }
}

template <class T>
void cross_entropy_backward_as(T* dlogits, const View& grad, const T* logits,
                               const CrossEntropy& in) {
  const Targets<T> targets(in);
  const Index count = in.logits->shape[0];
  const Index classes = in.logits->shape[1];
  double all_spread = 0;
  for (Index c = 0; targets.is_smoothed() && c < classes; ++c) all_spread += targets.spread(c);
  for (Index row = 0; row < count; ++row) {
    const T* x = logits + row * classes;
    T* dx = dlogits + row * classes;
    if (targets.is_ignored(row)) {
      std::fill_n(dx, classes, T(0));
      continue;
    }
    const Index label = targets.label(row);
    // The saved log-sum-exp is rounded, so the exponentials are normalised by their own sum.
    const double sum = Exponentials<T>(dx, x, classes).sum;
    const double scale = (targets.hit(label) + all_spread) / sum;
    const double incoming = grad.as<T>()[row * grad.strides[0]];
    for (Index c = 0; c < classes; ++c) {
      const double wanted =
          (c == label ? targets.hit(c) : 0) + (targets.is_smoothed() ? targets.spread(c) : 0);
      dx[c] = T(incoming * (scale * dx[c] - wanted));
    }
  }
}

inline void cross_entropy(const View& rows, const CrossEntropy& in) {
  const WideInput logits(in.logits);
  with_wide(rows.dtype, [&]<class T>() { cross_entropy_as(rows.as<T>(), logits.as<T>(), in); });
}

inline void cross_entropy_backward(const View& dlogits, const View& grad, const View& rows,
                                   const CrossEntropy& in) {
  const WideOutput dx(&dlogits);
  const WideInput logits(in.logits);
  with_wide(rows.dtype,
            [&]<class T>() { cross_entropy_backward_as(dx.as<T>(), grad, logits.as<T>(), in); });
}

}  // namespace lockstep::detail::cpu
