#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/pieces.hpp"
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
  /// Returns the sum of `spread` over all classes.
  double all_spread() const {
    double total = 0;
    for (Index c = 0; is_smoothed() && c < classes_; ++c) total += spread(c);
    return total;
  }
  /// Writes `spread` of the `count` classes from `first` on.
  void spreads(T* out, Index first, Index count) const {
    const auto share = T(in_.label_smoothing / double(classes_));
    for (Index i = 0; i < count; ++i) out[i] = share * weight(first + i);
  }

 private:
  const CrossEntropy& in_;
  Index classes_;
  const T* weights_;
};

/// The greatest logit of a row, and the sum of exp(logit - peak). They take one pass over memory,
/// since the sum is rescaled whenever a piece brings a greater logit.
template <class T>
struct RowSums {
  /// It starts finite, so that a piece of minus infinities adds 0 to the sum, and not NaN.
  T peak = std::numeric_limits<T>::lowest();
  double sum = 0;

  RowSums(Pieces<T>& logits, Index start, Index classes) {
    for_each_piece(
        classes, [&](Index first, Index count) { add(logits.read(start + first, count), count); });
  }

  void add(const T* x, Index count) {
    alignas(64) T buffer[piece_size];
    T* powers = buffer;
    const T before = peak;
    vectorized_widest<T>([=, this]() LOCKSTEP_IN_LOOP {
      const T most = fold_in_lanes(x, count, before, [](T a, T b) { return a < b ? b : a; });
      for_each_lane(count, [&](Index i) { powers[i] = math::exponential_below_one(x[i] - most); });
      peak = most;
    });
    if (sum != 0 && peak > before) sum *= std::exp(double{before} - peak);
    sum += sum_in_double(powers, count);
  }
};

/// Returns the sum over a row's classes of `spread(c) * (logit - peak)`.
template <class T>
double spread_gaps(Pieces<T>& logits, Index start, Index classes, T peak,
                   const Targets<T>& targets) {
  alignas(64) T buffer[piece_size];
  double total = 0;
  for_each_piece(classes, [&](Index first, Index count) {
    const T* x = logits.read(start + first, count);
    T* terms = buffer;
    targets.spreads(terms, first, count);
    vectorized<T>([=]() LOCKSTEP_IN_LOOP {
      for_each_lane(count,
                    [&](Index i) { terms[i] = kept_if(terms[i] != 0, terms[i] * (x[i] - peak)); });
    });
    total += sum_in_double(terms, count);
  });
  return total;
}

template <class T>
void cross_entropy_as(T* rows, T* statistics, const CrossEntropy& in) {
  const Targets<T> targets(in);
  const Index count = in.logits->shape[0];
  const Index classes = in.logits->shape[1];
  const double all_spread = targets.all_spread();
  Pieces<T> logits(*in.logits);
  for (Index row = 0; row < count; ++row) {
    if (targets.is_ignored(row)) {
      rows[row] = rows[count + row] = statistics[row] = statistics[count + row] = 0;
      continue;
    }
    const Index label = targets.label(row);
    const Index start = row * classes;
    const RowSums<T> line(logits, start, classes);
    const double log_sum = std::log(line.sum);
    const T gap = *logits.read(start + label, 1) - line.peak;
    double loss = math::MulNoNan::apply(targets.hit(label), log_sum - gap);
    if (targets.is_smoothed()) {
      loss += all_spread * log_sum - spread_gaps(logits, start, classes, line.peak, targets);
    }
    rows[row] = T(loss);
    rows[count + row] = targets.weight(label);
    statistics[row] = line.peak;
    statistics[count + row] = T((targets.hit(label) + all_spread) / line.sum);
  }
}

template <class T>
void cross_entropy_backward_as(const View& dlogits, const View& grad, const T* statistics,
                               const CrossEntropy& in) {
  const Targets<T> targets(in);
  const Index rows = in.logits->shape[0];
  const Index classes = in.logits->shape[1];
  Pieces<T> logits(*in.logits);
  Pieces<T> gradient(dlogits);
  // The weighted target of each class in a piece. Without smoothing only the label's is not 0.
  alignas(64) T buffer[piece_size] = {};
  T* wanted = buffer;
  for (Index row = 0; row < rows; ++row) {
    const Index start = row * classes;
    if (targets.is_ignored(row)) {
      for_each_piece(classes, [&](Index first, Index count) {
        gradient.write(start + first, count, [&](T* dx) { std::fill_n(dx, count, T(0)); });
      });
      continue;
    }
    const Index label = targets.label(row);
    const T incoming = grad.as<T>()[row * grad.strides[0]];
    const T peak = statistics[row];
    const T scale = statistics[rows + row];
    for_each_piece(classes, [&](Index first, Index count) {
      const bool has_label = label >= first && label < first + count;
      if (targets.is_smoothed()) targets.spreads(wanted, first, count);
      if (has_label) wanted[label - first] += T(targets.hit(label));
      const T* x = logits.read(start + first, count);
      gradient.write(start + first, count, [&](T* dx) {
        vectorized_widest<T>([=]() LOCKSTEP_IN_LOOP {
          for_each_lane(count, [&](Index i) {
            dx[i] = incoming * (scale * math::exponential_below_one(x[i] - peak) - wanted[i]);
          });
        });
      });
      if (has_label) wanted[label - first] = 0;
    });
  }
}

inline void cross_entropy(const View& rows, const View& statistics, const CrossEntropy& in) {
  with_wide(rows.dtype, [&]<class T>() { cross_entropy_as(rows.as<T>(), statistics.as<T>(), in); });
}

inline void cross_entropy_backward(const View& dlogits, const View& grad, const View& statistics,
                                   const CrossEntropy& in) {
  with_wide(dlogits.dtype,
            [&]<class T>() { cross_entropy_backward_as(dlogits, grad, statistics.as<T>(), in); });
}

}  // namespace lockstep::detail::cpu
