#pragma once

#include <cfloat>
#include <cmath>

#include "lockstep/backend/cuda/kernels/lines.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cuda {

/// The sums of an online softmax (Milakov and Gimelshein, 2018). Logits are taken relative to
/// `maximum`, the greatest so far, and the sums are rescaled when a greater one comes. This saves a
/// pass to find the maximum.
template <class W>
struct LogitSums {
  /// It starts finite, so that `logit - maximum` is minus infinity, and not NaN, for a logit of
  /// minus infinity.
  W maximum = sizeof(W) == sizeof(float) ? W(-FLT_MAX) : W(-DBL_MAX);
  W exponentials = 0;   ///< The sum of exp(logit - maximum).
  W weights = 0;        ///< The sum of the class weights, for label smoothing only.
  W weighted_gaps = 0;  ///< The sum of weight * (logit - maximum), for label smoothing only.

  __device__ void raise_maximum(W candidate) {
    if (!(candidate > maximum)) return;
    exponentials *= std::exp(maximum - candidate);
    if (weights != 0) weighted_gaps += weights * (maximum - candidate);
    maximum = candidate;
  }

  __device__ static LogitSums merged(LogitSums a, LogitSums b) {
    a.raise_maximum(b.maximum);
    b.raise_maximum(a.maximum);
    return {a.maximum, a.exponentials + b.exponentials, a.weights + b.weights,
            a.weighted_gaps + b.weighted_gaps};
  }
};

/// The logits of a softmax or a cross entropy.
template <class T>
struct Logits {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;

  Lines<T> lines;
  const T* data;

  /// Calls `visit(values, place)` for this thread's packs. Unused lanes hold minus infinity.
  template <class Visit>
  __device__ void for_each_pack(const Tiling& tiling, const Visit& visit) const {
    const T* const arrays[] = {data};
    lines.for_each_pack(
        tiling, arrays, T(-INFINITY),
        [&](const Fetched<T>* packs, const PackInLine& place) { visit(packs[0], place); });
  }

  /// Computes each line's sums. Returns true in the one thread that has them in `result`. After
  /// each pack, `extend(sums, values, place)` may add to the sums for label smoothing.
  template <class Extend>
  __device__ bool sum(const Tiling& tiling, LogitSums<W>& result, const Extend& extend) const {
    LogitSums<W> sums[1];
    for_each_pack(tiling, [&](const Fetched<T>& x, const PackInLine& place) {
      W maximum = x[0];
      LOCKSTEP_UNROLL
      for (int lane = 1; lane < lanes; ++lane) maximum = std::fmax(maximum, x[lane]);
      sums->raise_maximum(maximum);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        sums->exponentials += std::exp(x[lane] - sums->maximum);
      }
      extend(*sums, x, place);
    });
    const auto merge = [](LogitSums<W> a, LogitSums<W> b) { return LogitSums<W>::merged(a, b); };
    const bool is_owner = tiling.reduce_item(sums, 1, LogitSums<W>{}, merge);
    result = sums[0];
    return is_owner;
  }
};

/// The two passes of a softmax or its log, for `TwoPassBody`.
template <class T>
struct Softmax {
  using W = Wide<T>;
  using Sums = LogitSums<W>;

  Logits<T> logits;
  T* out;
  bool log;

  __device__ bool sum(const Tiling& tiling, Sums& sums) const {
    return logits.sum(tiling, sums, [](Sums&, const Fetched<T>&, const PackInLine&) {});
  }

  __device__ void write(const Tiling& tiling, const Sums& sums) const {
    const W total = log ? std::log(sums.exponentials) : 1 / sums.exponentials;
    logits.for_each_pack(tiling, [&](const Fetched<T>& x, const PackInLine& place) {
      Pack<W, lanes_of<T>> y;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes_of<T>; ++lane) {
        const W gap = x[lane] - sums.maximum;
        y[lane] = log ? gap - total : std::exp(gap) * total;
      }
      place.write(out, y);
    });
  }
};

inline void softmax(const Launcher& launcher, const View& out, const View& in, bool log) {
  if (out.numel() == 0) return;
  with_floating(in.dtype, [&]<class T>() {
    const Lines<T> lines(in.shape, {in.data, out.data});
    launch_two_passes(launcher, lines.tiling(launcher),
                      Softmax<T>{{lines, in.as<T>()}, out.as<T>(), log});
  });
}

}  // namespace lockstep::detail::cuda
