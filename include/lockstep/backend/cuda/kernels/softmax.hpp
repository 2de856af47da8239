#pragma once

#include <cfloat>
#include <cmath>

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"

namespace lockstep::detail::cuda {

/// Sums over logits, measured from the greatest so far and rescaled when a greater one comes, which
/// saves a pass (Milakov and Gimelshein, 2018).
template <class W>
struct LogitSums {
  /// Finite, so that a logit of minus infinity is a gap of minus infinity from it, and not NaN.
  W peak = sizeof(W) == sizeof(float) ? W(-FLT_MAX) : W(-DBL_MAX);
  W exponentials = 0;
  W weights = 0;        ///< For label smoothing only.
  W weighted_gaps = 0;  ///< Likewise.

  __device__ void raise_peak(W candidate) {
    if (!(candidate > peak)) return;
    exponentials *= std::exp(peak - candidate);
    if (weights != 0) weighted_gaps += weights * (peak - candidate);
    peak = candidate;
  }

  __device__ static LogitSums merged(LogitSums a, LogitSums b) {
    a.raise_peak(b.peak);
    b.raise_peak(a.peak);
    return {a.peak, a.exponentials + b.exponentials, a.weights + b.weights,
            a.weighted_gaps + b.weighted_gaps};
  }
};

/// The lines along the middle of row-major [outer, size, inner]. An item is a line, a term a pack.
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
    const Index within = inner.take_from(outer);
    for (Index term = tiling.first_term(); term < tiling.terms; term += tiling.term_stride()) {
      const Index first = term * lanes;
      const Index offset = (outer * size + first) * inner.value + within;
      const int count = lanes_before(size, first, lanes);
      visit(converted<W>(load<lanes>(data + offset, count, access, T(-INFINITY))), offset, first,
            count);
    }
  }

  /// True for the thread that has its line's sums.
  __device__ bool sum(const Tiling& tiling, LogitSums<W>& result) const {
    LogitSums<W> sums[1];
    for_each_pack(tiling, [&](const Pack<W, lanes>& x, Index, Index first, int count) {
      W peak = x[0];
      LOCKSTEP_UNROLL
      for (int lane = 1; lane < lanes; ++lane) peak = x[lane] > peak ? x[lane] : peak;
      sums->raise_peak(peak);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        sums->exponentials += std::exp(x[lane] - sums->peak);
        if (!is_weighted || lane >= count) continue;
        sums->weights += weight(first + lane);
        sums->weighted_gaps += weight(first + lane) * (x[lane] - sums->peak);
      }
    });
    const auto merge = [](LogitSums<W> a, LogitSums<W> b) { return LogitSums<W>::merged(a, b); };
    const bool is_owner = tiling.reduce_item(sums, 1, LogitSums<W>{}, merge);
    result = sums[0];
    return is_owner;
  }
};

/// Writes a value for each logit, from its line's sums. `Rule::for_line(line, sums)` makes the
/// function of a logit and its class. Lines that are split among blocks take a launch for each
/// pass.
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
    W peak;
    W total;  ///< Its logarithm, or its reciprocal.

    __device__ W operator()(W logit, Index /*class*/) const {
      return log ? (logit - peak) - total : std::exp(logit - peak) * total;
    }
  };

  bool log;

  __device__ Line for_line(Index /*line*/, const LogitSums<W>& sums) const {
    return {log, sums.peak, log ? std::log(sums.exponentials) : 1 / sums.exponentials};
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
