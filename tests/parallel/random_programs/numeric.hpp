#pragma once

#include "parallel/random_programs/elementwise.hpp"
#include "parallel/random_programs/shapes.hpp"

namespace lockstep::test::random_programs {

/// Any dimension will do, since these see the whole batch along the rows.
inline Value draw_reordering(Scope& s) {
  const Value x = s.with_features();
  const int dim = s.chance(0.5) && x.has_rows() ? x.rows : s.below(x.dim());
  if (dim == x.rows) s.note_crossing(x);
  return s.like(x, s.chance(0.5) ? flip(x, dim) : roll(x, s.between(-3, 9), dim));
}

/// Repeated rows are taken apart again, so that the result lines up with the other values.
inline Value draw_repeat(Scope& s) {
  const Value x = s.shaped({2});
  const Real twice = repeat_interleave(sin(x), 2, 0);
  // As with `cat`, only rows that every sample has equally many of can be tiled.
  const int copies = x.filter == 0 ? 2 : 1;
  const Real tiled = repeat(reshape(twice, {-1, 4}) * repeat_interleave(x, 2, 1), {copies, 2});
  s.note_crossing(x);
  const Real rolled = roll(tiled, 1, 0);
  return s.like(x, copies > 1 ? chunk(rolled, copies).back() : rolled);
}

/// The samples are cut to lengths that depend on their place in the whole batch.
inline Value draw_padded_samples(Scope& s) {
  std::vector<Real> sequences;
  for (const Real& sample : s.samples) {
    const std::int64_t place = batch_offset() + std::ssize(sequences);
    sequences.push_back(narrow(flatten(sample), 0, 0, 1 + place % sample.numel()));
  }
  const bool batch_first = s.chance(0.5);
  s.note_crossing(s.values.front());
  return s.value(pad_sequence(sequences, batch_first, 0.5), batch_first ? 0 : 1, 0);
}

inline Value draw_einsum(Scope& s) {
  const Value x = s.shaped({2, 2});
  if (s.chance(0.4)) return s.moved(x, 1, einsum("bij,jk,bii->kb", x, s.weight({2, 2}), sin(x)));
  if (s.chance(0.5)) return s.crossed(x, batch_sum(einsum("...j,...k->jk", x, sin(x)), {}));
  const Real all = s.mixes(x) ? x : s.crossed(x, all_gather(x));
  return s.like(x, einsum("aij,bij->ab", x, all));
}

inline Value draw_fixed_products(Scope& s) {
  const Value x = s.shaped({2, 2});
  const Real matrix = diag(s.weight({2})) + whole(eye<Float>(2, s.place()));
  const Real first = mm(sum(bmm(x, sin(x)), 1), matrix);
  return s.like(x, first + outer(sum(first, 1), whole(linspace<Float>(-1, 1, 2, s.place()))));
}

inline Operations numeric_operations() {
  using X = const Value&;
  using R = const Real&;
  return {
      binary("atan2, expm1 and lerp",
             [](R a, R b) { return lerp(a, expm1(tanh(b)), atan2(a, positive(b))); }),
      binary("rounding and remainders",
             [](R a, R b) {
               const Real c = generic(a);
               const Real d = positive(b);
               return floor(c) * ceil(c) + round(c) + c % d + fmod(c, d) + floor_divide(c, d);
             }),
      unary("nan_to_num",
            [](R x) {
              const Real y = masked_fill(x, generic(x) > 0, INFINITY);
              return nan_to_num(y, 0, 2) * cast<Float>(isfinite(y) || isnan(y)) +
                     cast<Float>(isinf(y));
            }),
      along_dim("cumsum and cumprod",
                [](Scope&, X x, int dim) { return cumsum(x, dim) + cumprod(tanh(x), dim); }),
      along_dim("prod, any and all",
                [](Scope&, X x, int dim) {
                  const Tensor<bool> mask = generic(x) > 0;
                  return prod(tanh(x), dim) + cast<Float>(any(mask, dim) ^ all(mask, dim));
                }),
      along_dim("sort and one_hot",
                [](Scope&, X x, int dim) {
                  const Real y = generic(x);
                  return sort(y, dim).values *
                         cast<Float>(select(one_hot(argsort(y, dim) % 2, 2), -1, 0));
                }),
      along_dim("normalize and cosine_similarity",
                [](Scope&, X x, int dim) {
                  return cosine_similarity(normalize(positive(x), 1, dim), sin(x) + 2, dim);
                }),
      {"repeat", &draw_repeat},
      {"flip and roll", &draw_reordering},
      {"pad_sequence", &draw_padded_samples},
      {"einsum", &draw_einsum},
      {"mm, bmm and outer", &draw_fixed_products},
  };
}

}  // namespace lockstep::test::random_programs
