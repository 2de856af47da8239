#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/faults.hpp"
#include "lockstep/backend/cuda/kernels/softmax.hpp"

namespace lockstep::detail::cuda {

/// The labels and the weights of the loss. With label smoothing, `hit` is the probability that the
/// label keeps, and `spread` is what every class gets. A row's loss is
/// `-(hit * weight(label) * log p[label] + spread * sum of weight(c) * log p[c])`.
template <class W>
struct Targets {
  const Index* labels;
  Index classes;
  Index ignored;
  const W* class_weights;
  W hit;
  W spread;
  FaultSink faults;

  Targets(const Launcher& launcher, const CrossEntropy& in)
      : labels(in.targets->as<Index>()),
        classes(in.logits->shape[1]),
        ignored(in.ignore_index),
        class_weights(data_or_null<W>(in.class_weights)),
        hit(W(1 - in.label_smoothing)),
        spread(W(in.label_smoothing / static_cast<double>(std::max<Index>(classes, 1)))),
        faults(label_faults(launcher.gpu())) {}

  __device__ W weight(Index c) const { return class_weights != nullptr ? class_weights[c] : W(1); }
};

template <class T>
Logits<T> logits_of(const CrossEntropy& in, const void* gradient) {
  const Index classes = in.logits->shape[1];
  return {in.logits->as<T>(),
          classes,
          Divisor(),
          row_access<T>(classes, {in.logits->data, gradient}),
          in.label_smoothing != 0,
          data_or_null<Wide<T>>(in.class_weights)};
}

/// Writes each row's loss and its weight in the mean, in one pass over the logits.
template <class T>
struct CrossEntropyBody {
  using W = Wide<T>;

  Tiling tiling;
  Logits<T> logits;
  Targets<W> targets;
  W* rows;

  __device__ void operator()() const {
    LogitSums<W> sums;
    if (!logits.sum(tiling, sums)) return;
    const Index row = tiling.item();
    const Index label = targets.labels[row];
    const W log_sum = std::log(sums.exponentials);
    W loss = 0;
    W weight = 0;
    if (label != targets.ignored) {
      loss = W(NAN);
      weight = 1;
      if (targets.faults.accepts(label, targets.classes)) {
        weight = targets.weight(label);
        const W logit = logits.data[row * targets.classes + label];
        loss = math::MulNoNan::apply(targets.hit * weight, log_sum - (logit - sums.maximum));
        if (logits.is_weighted) {
          loss += targets.spread * (sums.weights * log_sum - sums.weighted_gaps);
        }
      }
    }
    rows[row] = loss;
    rows[tiling.items + row] = weight;
  }
};

inline void cross_entropy(const Launcher& launcher, const View& rows, const CrossEntropy& in) {
  if (rows.numel() == 0) return;
  with_floating(in.logits->dtype, [&]<class T>() {
    using W = Wide<T>;
    const Logits<T> logits = logits_of<T>(in, nullptr);
    launch_tiles(launcher,
                 CrossEntropyBody<T>{tile_logits(launcher, logits, in.logits->shape[0]), logits,
                                     Targets<W>(launcher, in), rows.as<W>()},
                 sizeof(LogitSums<W>));
  });
}

/// The rule with which `LogitMapBody` writes the gradient of the logits.
template <class W>
struct CrossEntropyGradientRule {
  struct Row {
    Index label = -1;  ///< Stays -1 if the label is ignored or out of range. The row gets zeros.
    W incoming = 0;
    W maximum = 0;
    W hit = 0;
    W scale = 0;
    W spread = 0;
    const W* class_weights = nullptr;

    __device__ W operator()(W logit, Index c) const {
      if (label < 0) return 0;
      const W own = class_weights != nullptr && spread != 0 ? spread * class_weights[c] : spread;
      return incoming * (scale * std::exp(logit - maximum) - (c == label ? hit + own : own));
    }
  };

  Targets<W> targets;
  const W* grad;
  Index grad_stride;

  __device__ Row for_line(Index row, const LogitSums<W>& sums) const {
    const Index label = targets.labels[row];
    if (label == targets.ignored || !targets.faults.accepts(label, targets.classes)) return {};
    const W hit = targets.hit * targets.weight(label);
    const W scale = (hit + targets.spread * sums.weights) / sums.exponentials;
    return {label, grad[row * grad_stride], sums.maximum,         hit,
            scale, targets.spread,          targets.class_weights};
  }
};

/// Computes the gradient of the logits. It sums the exponentials again, which is cheap while the
/// row is in the cache. A log-sum-exp saved from forward would be less accurate, because adding a
/// large maximum to the logarithm rounds the logarithm away.
inline void cross_entropy_backward(const Launcher& launcher, const View& dlogits, const View& grad,
                                   const CrossEntropy& in) {
  if (dlogits.shape[0] == 0) return;
  with_floating(dlogits.dtype, [&]<class T>() {
    using W = Wide<T>;
    map_logits(launcher, dlogits.as<T>(), logits_of<T>(in, dlogits.data), dlogits.shape[0],
               CrossEntropyGradientRule<W>{{launcher, in}, grad.as<W>(), grad.strides[0]});
  });
}

}  // namespace lockstep::detail::cuda
