#pragma once

#include <cfloat>
#include <cmath>

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"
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

/// Reads logits that are row-major [outer, size, inner]. A *line* is the `size` logits of one
/// softmax. Each line is an item of the `Tiling`, and each of its packs is a term.
template <class T>
struct Logits {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;

  const T* data;
  Index size;
  Divisor inner;
  Access access;
  bool is_weighted = false;
  const W* class_weights = nullptr;

  __device__ W weight(Index c) const { return class_weights != nullptr ? class_weights[c] : W(1); }

  /// Calls `visit(pack, its offset, its first class, its count)` for this thread's packs.
  template <class Visit>
  __device__ void for_each_pack(const Tiling& tiling, const Visit& visit) const {
    Index outer = tiling.item();
    const Index within = inner.divmod(outer);
    for (Index term = tiling.first_term(); term < tiling.terms; term += tiling.term_stride()) {
      const Index first = term * lanes;
      const Index offset = (outer * size + first) * inner.value + within;
      const int count = lanes_before(size, first, lanes);
      visit(converted<W>(load<lanes>(data + offset, count, access, T(-INFINITY))), offset, first,
            count);
    }
  }

  /// Computes each line's sums. Returns true in the one thread that has them in `result`.
  __device__ bool sum(const Tiling& tiling, LogitSums<W>& result) const {
    LogitSums<W> sums[1];
    for_each_pack(tiling, [&](const Pack<W, lanes>& x, Index, Index first, int count) {
      W maximum = x[0];
      LOCKSTEP_UNROLL
      for (int lane = 1; lane < lanes; ++lane) maximum = x[lane] > maximum ? x[lane] : maximum;
      sums->raise_maximum(maximum);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        sums->exponentials += std::exp(x[lane] - sums->maximum);
        if (!is_weighted || lane >= count) continue;
        sums->weights += weight(first + lane);
        sums->weighted_gaps += math::MulNoNan::apply(weight(first + lane), x[lane] - sums->maximum);
      }
    });
    const auto merge = [](LogitSums<W> a, LogitSums<W> b) { return LogitSums<W>::merged(a, b); };
    const bool is_owner = tiling.reduce_item(sums, 1, LogitSums<W>{}, merge);
    result = sums[0];
    return is_owner;
  }
};

/// Computes each line's sums, and then writes a value for each logit. `Rule::for_line(line, sums)`
/// returns the function that gives that value from a logit and its class.
///
/// Blocks cannot wait for each other. So if a line is split among blocks, one launch writes its
/// sums to `saved`, and a second launch writes the values.
template <class T, class Rule>
struct LogitMapBody {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;

  Tiling tiling;
  Logits<T> logits;
  T* out;
  Rule rule;
  LogitSums<W>* saved = nullptr;
  bool is_second_pass = false;

  __device__ void operator()() const {
    LogitSums<W> sums;
    if (!is_second_pass) {
      const bool is_owner = logits.sum(tiling, sums);
      if (saved != nullptr) {
        if (is_owner) saved[tiling.item()] = sums;
        return;
      }
      sums = tiling.broadcast_item(sums);
    }
    if (!tiling.has_item()) return;
    if (is_second_pass) sums = saved[tiling.item()];
    const auto value_of = rule.for_line(tiling.item(), sums);
    logits.for_each_pack(tiling, [&](Pack<W, lanes> x, Index offset, Index first, int count) {
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        if (lane < count) x[lane] = value_of(x[lane], first + lane);
      }
      store(out + offset, count, logits.access, converted<T>(x));
    });
  }
};

template <class T>
Tiling tile_logits(const Launcher& launcher, const Logits<T>& logits, Index lines) {
  return {launcher, lines, ceil_div(logits.size, lanes_of<T>),
          logits.inner.value > 1 ? Adjacent::items : Adjacent::terms, warp_lanes};
}

template <class T, class Rule>
void map_logits(const Launcher& launcher, T* out, const Logits<T>& logits, Index lines,
                const Rule& rule) {
  using Sums = LogitSums<Wide<T>>;
  const Tiling tiling = tile_logits(launcher, logits, lines);
  const Scratch saved = launcher.scratch<Sums>(tiling.splits > 1 ? lines : 0);
  LogitMapBody<T, Rule> body{tiling, logits, out, rule, saved.as<Sums>()};
  launch_tiles(launcher, body, sizeof(Sums));
  body.is_second_pass = true;
  if (tiling.splits > 1) launch_tiles(launcher, body, 0);
}

template <class W>
struct SoftmaxRule {
  struct Line {
    bool log;
    W maximum;
    W total;  ///< The log of the sum of exponentials if `log`, and otherwise its reciprocal.

    __device__ W operator()(W logit, Index /*class*/) const {
      return log ? (logit - maximum) - total : std::exp(logit - maximum) * total;
    }
  };

  bool log;

  __device__ Line for_line(Index /*line*/, const LogitSums<W>& sums) const {
    return {log, sums.maximum, log ? std::log(sums.exponentials) : 1 / sums.exponentials};
  }
};

inline void softmax(const Launcher& launcher, const View& out, const View& in, bool log) {
  if (out.numel() == 0) return;
  const Index size = in.shape[1];
  const Index inner = in.shape[2];
  with_floating(in.dtype, [&]<class T>() {
    const Access access = inner > 1 ? Access{inner} : row_access<T>(size, {in.data, out.data});
    map_logits(launcher, out.as<T>(), Logits<T>{in.as<T>(), size, Divisor(inner), access},
               in.shape[0] * inner, SoftmaxRule<Wide<T>>{log});
  });
}

}  // namespace lockstep::detail::cuda
