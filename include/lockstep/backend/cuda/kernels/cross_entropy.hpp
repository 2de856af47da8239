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

/// Writes each row's loss, its weight in the mean and its statistics, in one pass over the logits.
template <class T>
struct CrossEntropyBody {
  static constexpr bool is_register_bound = sizeof(T) == sizeof(double);
  using W = Wide<T>;

  Tiling tiling;
  Logits<T> logits;
  Targets<W> targets;
  W* rows;
  W* statistics;

  __device__ void operator()() const {
    const auto smooth = [&](LogitSums<W>& so_far, const Fetched<T>& x, const PackInLine& place) {
      if (targets.spread == 0) return;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes_of<T>; ++lane) {
        if (lane >= place.count) continue;
        const W own = targets.weight(place.first + lane);
        so_far.weights += own;
        so_far.weighted_gaps += math::MulNoNan::apply(own, x[lane] - so_far.maximum);
      }
    };
    LogitSums<W> sums;
    if (!logits.sum(tiling, sums, smooth)) return;
    const Index row = tiling.item();
    const Index label = targets.labels[row];
    const W log_sum = std::log(sums.exponentials);
    W loss = 0;
    W weight = 0;
    W scale = 0;
    if (label != targets.ignored) {
      loss = W(NAN);
      weight = 1;
      if (targets.faults.accepts(label, targets.classes)) {
        weight = targets.weight(label);
        const W hit = targets.hit * weight;
        const W logit = logits.data[row * targets.classes + label];
        loss = math::MulNoNan::apply(hit, log_sum - (logit - sums.maximum));
        if (targets.spread != 0) {
          loss += targets.spread * (sums.weights * log_sum - sums.weighted_gaps);
        }
        scale = (hit + targets.spread * sums.weights) / sums.exponentials;
      }
    }
    rows[row] = loss;
    rows[tiling.items + row] = weight;
    // A log-sum-exp would be one number and not two, but adding a large maximum to the logarithm
    // rounds the logarithm away.
    statistics[row] = sums.maximum;
    statistics[tiling.items + row] = scale;
  }
};

inline void cross_entropy(const Launcher& launcher, const View& rows, const View& statistics,
                          const CrossEntropy& in) {
  if (rows.numel() == 0) return;
  with_floating(in.logits->dtype, [&]<class T>() {
    using W = Wide<T>;
    const Lines<T> lines(in.logits->shape, {in.logits->data});
    launch_tiles(launcher,
                 CrossEntropyBody<T>{lines.tiling(launcher),
                                     {lines, in.logits->as<T>()},
                                     Targets<W>(launcher, in),
                                     rows.as<W>(),
                                     statistics.as<W>()},
                 sizeof(LogitSums<W>));
  });
}

/// Writes the gradient of the logits. With forward's statistics it reads each logit once, in the
/// thread that writes its gradient, so the two may share their memory.
template <class T>
struct CrossEntropyBackwardBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = sizeof(T) == sizeof(double);
  using W = Wide<T>;

  Tiling tiling;
  Logits<T> logits;
  Targets<W> targets;
  const W* statistics;
  const W* grad;
  Index grad_stride;
  T* dlogits;

  __device__ void operator()() const {
    if (!tiling.has_item()) return;
    const Index row = tiling.item();
    const Index label = targets.labels[row];
    if (label == targets.ignored || !targets.faults.accepts(label, targets.classes)) {
      return logits.lines.fill(tiling, dlogits, W(0));
    }
    const W hit = targets.hit * targets.weight(label);
    const W incoming = grad[row * grad_stride];
    const W maximum = statistics[row];
    const W scale = statistics[tiling.items + row];
    logits.for_each_pack(tiling, [&](const Fetched<T>& x, const PackInLine& place) {
      Pack<W, lanes> values = weighted_targets(place, label, hit);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        values[lane] = incoming * (scale * std::exp(x[lane] - maximum) - values[lane]);
      }
      place.write(dlogits, values);
    });
  }

  /// Returns the smoothed probability of each class in this pack, times the class's weight. Without
  /// label smoothing, it is zero in every pack but the one that holds the label.
  __device__ Pack<W, lanes> weighted_targets(const PackInLine& place, Index label, W hit) const {
    Pack<W, lanes> values = repeated<lanes>(W(0));
    if (targets.spread != 0) {
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        if (lane < place.count) values[lane] = targets.spread * targets.weight(place.first + lane);
      }
    }
    if (label >= place.first && label < place.first + place.count) {
      const auto own = static_cast<int>(label - place.first);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) values[lane] += lane == own ? hit : W(0);
    }
    return values;
  }
};

inline void cross_entropy_backward(const Launcher& launcher, const View& dlogits, const View& grad,
                                   const View& statistics, const CrossEntropy& in) {
  if (dlogits.shape[0] == 0) return;
  with_floating(dlogits.dtype, [&]<class T>() {
    using W = Wide<T>;
    const Lines<T> lines(dlogits.shape, {in.logits->data, dlogits.data});
    launch_tiles(launcher,
                 CrossEntropyBackwardBody<T>{lines.tiling(launcher),
                                             {lines, in.logits->as<T>()},
                                             Targets<W>(launcher, in),
                                             statistics.as<W>(),
                                             grad.as<W>(),
                                             grad.strides[0],
                                             dlogits.as<T>()},
                 0);
  });
}

}  // namespace lockstep::detail::cuda
