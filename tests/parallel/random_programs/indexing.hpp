#pragma once

#include <vector>

#include "parallel/random_programs/shapes.hpp"

namespace lockstep::test::random_programs {

/// Returns the indices that apply `index` to dimension `dim`.
inline std::vector<indexing::TensorIndex> only_at(int dim, const indexing::TensorIndex& index) {
  std::vector<indexing::TensorIndex> indices(dim, indexing::Slice());
  indices.push_back(index);
  return indices;
}

inline Value draw_own_entries(Scope& s) {
  const Value x = s.shaped({3});
  if (!x.has_rows() || s.has_mixed()) return x;
  const Labels rows = arange(x.size(0));
  const Labels labels = argmax(generic(x), 1);
  if (s.mixes(x)) return s.like(x, x.index({rows * 0, labels}));
  if (s.chance(0.5)) return s.like(x, x.index({rows, labels - 3}));
  return s.like(x, x.clone().index_put_({rows, labels}, sum(x, 1), s.chance(0.5)));
}

inline Value draw_masked_rows(Scope& s) {
  const Value x = s.shaped({2});
  if (!x.has_rows() || s.has_mixed()) return x;
  const Tensor<bool> chosen = generic(x).index({indexing::Ellipsis, 0}) > 0;
  const Real some = x[chosen] * s.weight({2});
  if (s.chance(0.5)) return s.like(x, x.clone().index_put_({chosen}, some));
  const Real places = cast<Float>(nonzero(chosen)) / 16;
  return s.crossed(x, batch_sum(some * places) + batch_sum(masked_select(x, generic(x) > 0)));
}

inline Value draw_differentiable_write(Scope& s) {
  const Value x = s.shaped({2});
  if (!x.has_rows() || s.has_mixed()) return x;
  const Real table = zeros<Float>({x.size(0), 3}, s.place());
  const Real earlier_view = transpose(table, 0, 1);
  table.index(only_at(1, indexing::Slice(0, 3, 2))) = x;
  table.index(only_at(1, indexing::Slice(1))) += sin(x);
  table.mul_(s.weight({3}));
  return s.chance(0.5) ? s.like(x, table) : s.moved(x, 1, earlier_view);
}

inline Value draw_sums_by_class(Scope& s) {
  const Value x = s.shaped({2});
  if (!x.has_rows() || s.has_mixed()) return x;
  const Real sums = index_add(zeros<Float>({2, 2}, s.place()), 0, argmax(generic(x), 1), x);
  return s.crossed(x, s.mixes(x) ? sums : batch_sum(sums, {}));
}

inline Operations indexing_operations() {
  using X = const Value&;
  return {
      along_dim(
          "a slice with a step",
          [](Scope&, X x, int dim) { return x.index(only_at(dim, indexing::Slice(0, {}, 2))); }),
      along_dim("index",
                [](Scope& s, X x, int dim) { return x.index(only_at(dim, positions(s, x, dim))); }),
      {"scatter and scatter_add",
       [](Scope& s) {
         const Value x = s.with_features();
         const int dim = s.dim(x);
         const Labels index = argmin(generic(x), dim, true);
         return s.like(x, s.chance(0.5) ? scatter(x, dim, index, sin(x))
                                        : scatter_add(x, dim, index, sin(x)));
       }},
      {"each row's own entry", &draw_own_entries},
      {"a mask over the rows", &draw_masked_rows},
      {"a differentiable write", &draw_differentiable_write},
      {"index_add by class", &draw_sums_by_class},
  };
}

}  // namespace lockstep::test::random_programs
