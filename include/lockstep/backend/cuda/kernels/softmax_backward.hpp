#pragma once

#include <cmath>

#include "lockstep/backend/cuda/kernels/lines.hpp"

namespace lockstep::detail::cuda {

/// The two passes, for `TwoPassBody`, of the gradient of a softmax, `y * (grad - sum of grad * y)`,
/// or of its log, `grad - exp(y) * sum of grad`. A thread writes only the packs that it has read,
/// so `dx` may be the memory of `grad`.
template <class T>
struct SoftmaxGradient {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;
  /// The lanes of a pack are added in W, and the packs in double.
  using Sums = double;

  Lines<T> lines;
  const T* inputs[2];  ///< `grad` and `y`.
  T* dx;
  bool log;

  __device__ bool sum(const Tiling& tiling, double& result) const {
    double total[1] = {0};
    lines.for_each_pack(tiling, inputs, T(0), [&](const Fetched<T>* packs, const PackInLine&) {
      W few = 0;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) few += packs[0][lane] * (log ? 1 : packs[1][lane]);
      total[0] += few;
    });
    const bool is_owner =
        tiling.reduce_item(total, 1, 0.0, [](double a, double b) { return a + b; });
    result = total[0];
    return is_owner;
  }

  __device__ void write(const Tiling& tiling, double total) const {
    const auto line_sum = static_cast<W>(total);
    lines.for_each_pack(
        tiling, inputs, T(0), [&](const Fetched<T>* packs, const PackInLine& place) {
          Pack<W, lanes> values;
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            const W grad = packs[0][lane];
            const W y = packs[1][lane];
            values[lane] = log ? grad - std::exp(y) * line_sum : y * (grad - line_sum);
          }
          place.write(dx, values);
        });
  }
};

inline void softmax_backward(const Launcher& launcher, const View& dx, const View& grad,
                             const View& y, bool log) {
  if (dx.numel() == 0) return;
  with_floating(y.dtype, [&]<class T>() {
    const Lines<T> lines(y.shape, {dx.data, grad.data, y.data});
    launch_two_passes(launcher, lines.tiling(launcher),
                      SoftmaxGradient<T>{lines, {grad.as<T>(), y.as<T>()}, dx.as<T>(), log});
  });
}

}  // namespace lockstep::detail::cuda
