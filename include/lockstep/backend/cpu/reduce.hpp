#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/runs.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cpu {

/// A sum that tracks its own rounding error (Knuth's two-sum), and corrects for it at the end.
class CompensatedSum {
 public:
  void add(double term) {
    const double sum = sum_ + term;
    const double taken = sum - sum_;
    error_ += (sum_ - (sum - taken)) + (term - taken);
    sum_ = sum;
  }
  double value() const { return std::isfinite(sum_) ? sum_ + error_ : sum_; }

 private:
  double sum_ = 0;
  double error_ = 0;
};

/// The arithmetic of one kind of reduction over T, which is float, double, int64_t or uint8_t.
/// Loops that vectorise fold a limited number of elements into each `Partial`. The partial results
/// are then added to a `Total`, which is compensated for sums of reals, so that the error does not
/// grow with the length.
template <Reduce Kind, class T>
struct Reduction {
  static constexpr bool is_sum = Kind == Reduce::sum || Kind == Reduce::sum_squares;
  static constexpr bool is_real = std::is_floating_point_v<T>;
  using Element = T;
  using Partial = std::conditional_t<(is_sum || Kind == Reduce::prod) && is_real, double, T>;

  static constexpr Partial identity() {
    using Limits = std::numeric_limits<Partial>;
    if (is_sum) return 0;
    if (Kind == Reduce::prod) return 1;
    if (Kind == Reduce::min) return is_real ? Limits::infinity() : Limits::max();
    return is_real ? -Limits::infinity() : Limits::lowest();
  }

  LOCKSTEP_IN_LOOP static Partial fold(Partial partial, Partial x) {
    if constexpr (Kind == Reduce::sum) return math::Add::apply(partial, x);
    if constexpr (Kind == Reduce::sum_squares) return partial + x * x;
    if constexpr (Kind == Reduce::prod) return math::Mul::apply(partial, x);
    if constexpr (Kind == Reduce::max) return math::Maximum::apply(partial, x);
    if constexpr (Kind == Reduce::min) return math::Minimum::apply(partial, x);
  }

  /// Combines two partial results, whose terms have been squared already if the kind asks for that.
  LOCKSTEP_IN_LOOP static Partial merge(Partial a, Partial b) {
    return is_sum ? math::Add::apply(a, b) : fold(a, b);
  }

  struct PlainTotal {
    Partial total = identity();
    void add(Partial partial) { total = fold(total, partial); }
    Partial value() const { return total; }
  };
  using Total = std::conditional_t<is_sum && is_real, CompensatedSum, PlainTotal>;

  /// Folds each of `rows` rows of `width` elements, `row_step` apart, into `partials`.
  static void fold_rows(Partial* partials, const T* x, Index width, Index rows, Index row_step) {
    vectorized<T>([=]() LOCKSTEP_IN_LOOP {
      for (Index row = 0; row < rows; ++row) {
        const T* values = x + row * row_step;
        for_each_lane(width, [&](Index i) { partials[i] = fold(partials[i], values[i]); });
      }
    });
  }

  /// Adds `rows` consecutive rows of `Lanes` elements to `total`.
  template <Index Lanes>
  static void add_rows(Total& total, const T* x, Index rows) {
    vectorized<T>([x, rows, &total]() LOCKSTEP_IN_LOOP {
      Partial partials[Lanes];
      std::fill_n(partials, Lanes, identity());
      for (const T* values = x; values < x + rows * Lanes; values += Lanes) {
        for_each_lane(Lanes, [&](Index i) { partials[i] = fold(partials[i], values[i]); });
      }
      // Folding the lanes in halves vectorises. Only a sum of doubles needs each one compensated.
      constexpr Index left = is_sum && std::is_same_v<T, double> ? Lanes : 2;
      for (Index half = Lanes / 2; half >= left; half /= 2) {
        for_each_lane(half, [&](Index i) { partials[i] = merge(partials[i], partials[half + i]); });
      }
      for (Index i = 0; i < left; ++i) total.add(partials[i]);
    });
  }
};

/// Runs the `Reduction` R over a strided input. If neighbouring results have neighbouring inputs,
/// or each has only a few terms, it vectorises across a strip of results. Otherwise it vectorises
/// across the terms of one result.
template <class R>
class ReduceLoop {
  using T = typename R::Element;
  using Partial = typename R::Partial;

 public:
  /// `kept` iterates over the results, with offsets into `in` and `out`. `folded` iterates over the
  /// terms of one result, with offsets into `in`.
  ReduceLoop(const View& out, const View& in, const Runs& kept, const Runs& folded)
      : out_(out),
        in_(in),
        kept_(kept),
        folded_(folded),
        load_(mover(dtype_of<T>, in.dtype)),
        store_(mover(out.dtype, dtype_of<Partial>)) {}

  void run() {
    const bool results_are_adjacent =
        kept_.length() > 1 && (kept_.step(0) < folded_.step(0) || folded_.length() < 8);
    const Index width = results_are_adjacent ? strip : 1;
    do {
      for (Index start = 0; start < kept_.length(); start += width) {
        const Index from = kept_.offset(0) + start * kept_.step(0);
        void* to = element_at(out_, kept_.offset(1) + start * kept_.step(1));
        if (results_are_adjacent) {
          reduce_strip(to, from, std::min(width, kept_.length() - start));
        } else {
          reduce_one(to, from);
        }
      }
    } while (kept_.next());
  }

 private:
  static constexpr Index strip = 256;
  static constexpr Index lanes = 32;
  static constexpr Index terms_per_partial = 64;

  bool is_direct(Index step) const { return step == 1 && in_.dtype == dtype_of<T>; }

  /// Returns `count` input elements as dense T. They are read in place if possible, and are
  /// otherwise copied to `staged_`, which the next call overwrites.
  const T* dense(Index offset, Index step, Index count) {
    if (is_direct(step)) return in_.as<T>() + offset;
    load_(staged_, 1, element_at(in_, offset), step, count);
    return staged_;
  }

  void reduce_one(void* to, Index from) {
    typename R::Total total;
    do {
      for (Index start = 0; start < folded_.length(); start += lanes * terms_per_partial) {
        const Index count = std::min(lanes * terms_per_partial, folded_.length() - start);
        const T* x =
            dense(from + folded_.offset(0) + start * folded_.step(0), folded_.step(0), count);
        const Index rows = count / lanes;
        if (rows > 1) R::template add_rows<lanes>(total, x, rows);
        Partial rest = R::identity();
        for (Index i = rows > 1 ? rows * lanes : 0; i < count; ++i) rest = R::fold(rest, x[i]);
        total.add(rest);
      }
    } while (folded_.next());
    const Partial result = total.value();
    store_(to, 1, &result, 1, 1);
  }

  /// Sets `partials_` for a strip of results, from the terms that start at `start` in this run.
  void fold_strip(Index from, Index width, Index start) {
    const Index step = folded_.step(0);
    const Index rows = std::min(terms_per_partial, folded_.length() - start);
    const Index together = is_direct(kept_.step(0)) ? rows : 1;
    std::fill_n(partials_, width, R::identity());
    for (Index row = start; row < start + rows; row += together) {
      const T* x = dense(from + folded_.offset(0) + row * step, kept_.step(0), width);
      R::fold_rows(partials_, x, width, together, step);
    }
  }

  void reduce_strip(void* to, Index from, Index width) {
    if (folded_.is_single() && folded_.length() <= terms_per_partial) {
      fold_strip(from, width, 0);
      return store_(to, kept_.step(1), partials_, 1, width);
    }
    typename R::Total totals[strip];
    do {
      for (Index start = 0; start < folded_.length(); start += terms_per_partial) {
        fold_strip(from, width, start);
        for (Index i = 0; i < width; ++i) totals[i].add(partials_[i]);
      }
    } while (folded_.next());
    for (Index i = 0; i < width; ++i) partials_[i] = totals[i].value();
    store_(to, kept_.step(1), partials_, 1, width);
  }

  const View& out_;
  const View& in_;
  Runs kept_;
  Runs folded_;
  Mover load_;
  Mover store_;
  alignas(64) T staged_[lanes * terms_per_partial];
  alignas(64) Partial partials_[strip];
};

template <Reduce Kind>
void reduce_as(const View& out, const View& in, const Runs& kept, const Runs& folded) {
  if constexpr (Kind == Reduce::max || Kind == Reduce::min) {
    // These are `any` and `all` of a mask, which is read in place as bytes.
    if (size_of(in.dtype) == 1) {
      const View bytes{in.data, DType::uint8, in.shape, in.strides};
      return ReduceLoop<Reduction<Kind, std::uint8_t>>(out, bytes, kept, folded).run();
    }
  }
  if (is_floating(in.dtype)) {
    with_wide(in.dtype,
              [&]<class T>() { ReduceLoop<Reduction<Kind, T>>(out, in, kept, folded).run(); });
  } else if constexpr (Kind != Reduce::sum_squares) {
    ReduceLoop<Reduction<Kind, std::int64_t>>(out, in, kept, folded).run();
  }
}

inline void reduce(Reduce kind, const View& out, const View& in) {
  if (in.numel() == 0) return fill(out, kind == Reduce::prod ? 1 : 0);
  Shape terms = in.shape;
  for (int d = 0; d < in.dims(); ++d) terms[d] = out.shape[d] == 1 ? in.shape[d] : 1;
  const Runs kept(out.shape, {&in.strides, &out.strides});
  const Runs folded(terms, {&in.strides});
  switch (kind) {
    case Reduce::sum: return reduce_as<Reduce::sum>(out, in, kept, folded);
    case Reduce::sum_squares: return reduce_as<Reduce::sum_squares>(out, in, kept, folded);
    case Reduce::max: return reduce_as<Reduce::max>(out, in, kept, folded);
    case Reduce::min: return reduce_as<Reduce::min>(out, in, kept, folded);
    case Reduce::prod: return reduce_as<Reduce::prod>(out, in, kept, folded);
  }
}

}  // namespace lockstep::detail::cpu
