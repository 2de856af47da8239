#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/faults.hpp"

namespace lockstep::detail::cpu {

/// Kept apart, because adding a large peak to the logarithm would round the logarithm away.
template <class T>
struct LogSumExp {
  T peak = -std::numeric_limits<T>::infinity();
  double log_sum = 0;

  LogSumExp(const T* x, Index count, Index step) {
    for (Index i = 0; i < count; ++i) peak = std::max(peak, x[i * step]);
    double sum = 0;
    for (Index i = 0; i < count; ++i) sum += std::exp(x[i * step] - peak);
    log_sum = std::log(sum);
  }

  double log_probability(T x) const { return (x - peak) - log_sum; }
};

template <class T>
void softmax_line(T* y, const T* x, Index count, Index step, bool log) {
  if (log) {
    const LogSumExp<T> total(x, count, step);
    for (Index i = 0; i < count; ++i) y[i * step] = T(total.log_probability(x[i * step]));
    return;
  }
  T peak = x[0];
  for (Index i = 1; i < count; ++i) peak = std::max(peak, x[i * step]);
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += y[i * step] = std::exp(x[i * step] - peak);
  for (Index i = 0; i < count; ++i) y[i * step] /= T(sum);
}

inline void softmax(const View& out, const View& in, bool log) {
  if (out.numel() == 0) return;
  const WideOutput y(&out);
  const WideInput x(&in);
  const Index size = in.shape[1];
  const Index inner = in.shape[2];
  with_wide(in.dtype, [&]<class T>() {
    for (Index first = 0; first < in.numel(); first += size * inner) {
      for (Index i = first; i < first + inner; ++i) {
        softmax_line(y.as<T>() + i, x.as<T>() + i, size, inner, log);
      }
    }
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
  for (Index row = 0; row < count; ++row) {
    const T* x = logits + row * classes;
    const LogSumExp<T> total(x, classes, 1);
    double loss = 0;
    T weight = 0;
    if (!targets.is_ignored(row)) {
      const Index label = targets.label(row);
      weight = targets.weight(label);
      loss -= targets.hit(label) * total.log_probability(x[label]);
      for (Index c = 0; targets.is_smoothed() && c < classes; ++c) {
        loss -= targets.spread(c) * total.log_probability(x[c]);
      }
    }
    rows[row] = T(loss);
    rows[count + row] = weight;
    rows[2 * count + row] = T(total.peak + total.log_sum);
  }
}

template <class T>
void cross_entropy_backward_as(T* dlogits, const View& grad, const T* rows, const T* logits,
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
    double sum = 0;
    for (Index c = 0; c < classes; ++c) sum += dx[c] = std::exp(x[c] - rows[2 * count + row]);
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
  with_wide(rows.dtype, [&]<class T>() {
    cross_entropy_backward_as(dx.as<T>(), grad, rows.as<T>(), logits.as<T>(), in);
  });
}

}  // namespace lockstep::detail::cpu
