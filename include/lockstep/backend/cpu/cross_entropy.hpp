#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/softmax.hpp"
#include "lockstep/backend/faults.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cpu {

/// The labels, class weights and label smoothing of a cross entropy. With probabilities p, a row's
/// loss is `-(hit(label) * log p[label] + sum over c of spread(c) * log p[c])`.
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
      loss -= math::MulNoNan::apply(targets.hit(label), log_probability(label));
      for (Index c = 0; targets.is_smoothed() && c < classes; ++c) {
        loss -= math::MulNoNan::apply(targets.spread(c), log_probability(c));
      }
    }
    rows[row] = T(loss);
    rows[count + row] = weight;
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

inline void cross_entropy_backward(const View& dlogits, const View& grad, const CrossEntropy& in) {
  const WideOutput dx(&dlogits);
  const WideInput logits(in.logits);
  with_wide(dlogits.dtype,
            [&]<class T>() { cross_entropy_backward_as(dx.as<T>(), grad, logits.as<T>(), in); });
}

}  // namespace lockstep::detail::cpu
