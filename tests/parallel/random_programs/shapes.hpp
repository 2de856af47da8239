#pragma once

#include <algorithm>

#include "parallel/random_programs/scope.hpp"

namespace lockstep::test::random_programs {

/// An operation on a value and one of its dimensions, which it resizes or removes.
inline Operation along_dim(const char* name, Real (*f)(Scope&, const Value&, int)) {
  return {name, [f](Scope& s) {
            const Value x = s.with_features();
            const int dim = s.dim(x);
            return s.changed(x, dim, f(s, x, dim));
          }};
}

/// Positions along `dim`, made inside the program: the replica's own where `x` has rows.
inline Labels positions(Scope& s, const Value& x, int dim) {
  std::vector<std::int64_t> list(s.between(1, 3));
  for (std::int64_t& position : list) position = s.below(1000) % x.size(dim);
  const Labels made = tensor<std::int64_t>(list, s.place());
  return x.has_rows() && !s.has_mixed() ? made : whole(made);
}

inline Value draw_reshape(Scope& s) {
  const Value x = s.with_features();
  if (s.mixes(x)) {
    const std::int64_t tail = s.one_of<std::int64_t>({1, 2, 3, x.whole.back()});
    const bool fits = x.whole.numel() % tail == 0 && s.chance(0.7);
    return s.value(fits ? reshape(x, {-1, tail}) : reshape(x, {-1}), -1, 0);
  }
  // The dimensions after the rows are regrouped, and some of them may join the rows.
  Shape shape;
  for (int d = 0; d <= x.rows; ++d) shape.push_back(x.size(d));
  const std::int64_t rest = x.whole.product(x.rows + 1, x.dim());
  const std::int64_t factor = rest % 2 == 0 ? 2 : rest % 3 == 0 ? 3 : 1;
  if (x.has_rows() && (x.rows == 0 || x.whole[x.rows - 1] > 1) && s.chance(0.3)) {
    shape[x.rows] = s.chance(0.5) ? -1 : shape[x.rows] * factor;
    shape.push_back(rest / factor);
  } else {
    shape.push_back(factor);
    shape.push_back(s.chance(0.5) ? -1 : rest / factor);
  }
  return s.like(x, reshape(x, shape));
}

inline Value draw_flatten(Scope& s) {
  const Value x = s.with_features();
  const int first = s.below(x.dim());
  int last = s.between(first, x.dim() - 1);
  const bool swallows_rows = first < x.rows && x.rows <= last;
  if (swallows_rows && x.whole.product(first, x.rows) == 1) {
    return s.moved(x, first, flatten(x, first, last));
  }
  if (swallows_rows && s.mixes(x)) return s.value(flatten(x, first, last), -1, 0);
  if (swallows_rows) last = x.rows - 1;
  return s.moved(x, x.rows > last ? x.rows - (last - first) : x.rows, flatten(x, first, last));
}

inline Value draw_squeeze(Scope& s) {
  const Value x = s.any();
  const bool keeps_rows = x.has_rows() && x.whole[x.rows] > 1;
  const auto place = std::count_if(x.whole.begin(), x.whole.begin() + std::max(x.rows, 0),
                                   [](std::int64_t size) { return size > 1; });
  return s.moved(x, keeps_rows ? static_cast<int>(place) : -1, squeeze(x));
}

inline Value draw_permute(Scope& s) {
  const Value x = s.any();
  Shape order;
  for (int d = 0; d < x.dim(); ++d) order.insert(s.below(d + 1), d);
  const auto place = std::find(order.begin(), order.end(), x.rows) - order.begin();
  return s.moved(x, static_cast<int>(place), permute(x, order));
}

inline Value draw_transpose(Scope& s) {
  const Value x = s.with_features();
  const int a = s.below(x.dim());
  const int b = s.below(x.dim());
  return s.moved(x, x.rows == a ? b : x.rows == b ? a : x.rows, transpose(x, a, b));
}

/// An operation that adds a dimension.
inline Operation new_dim(const char* name, Real (*f)(const Real&, int)) {
  return {name, [f](Scope& s) {
            const Value x = s.any();
            const int dim = s.below(x.dim() + 1);
            return s.moved(x, x.rows >= dim ? x.rows + 1 : x.rows, f(x, dim));
          }};
}

/// Puts the same learned token before the features of every row.
inline Real prepend_token(Scope& s, const Value& x, int dim) {
  Shape shape = x.whole;
  shape[dim] = 1;
  if (x.has_rows()) shape[x.rows] = 1;
  const Real token = s.weight(shape);
  const Real first = narrow(x, dim, 0, 1);
  const bool has_samples = x.has_rows() && x.whole[x.rows] == batch_size() && x.filter == 0;
  return cat(
      {tanh(has_samples && s.chance(0.5) ? expand(token, first.shape()) : expand_as(token, first)),
       x},
      dim);
}

inline Value draw_lookup(Scope& s) {
  const Value x = s.shaped({3});
  const Labels index = argmax(generic(x), 1);
  if (s.mixes(x)) return s.like(x, index_select(x, 0, index * 0));
  if (s.chance(0.5)) return s.moved(x, 1, index_select(s.weight({2, 3}), 1, index));
  return s.like(x, embedding(index, s.weight({3, 2}), 1));
}

/// Leaves out some samples, and all those of some shards.
inline Value draw_filter(Scope& s) {
  Value x = s.with_rows();
  if (s.has_mixed() || x.filter != 0 || x.whole[x.rows] != batch_size()) return x;
  const int certain = s.below(batch_size());
  std::vector<std::int64_t> kept;
  for (int sample = 0; sample < batch_size(); ++sample) {
    const std::int64_t row = sample - batch_offset();
    if ((s.chance(0.5) || sample == certain) && row >= 0 && row < x.size(x.rows)) {
      kept.push_back(row);
    }
  }
  const Real rows = index_select(local(x), x.rows, tensor<std::int64_t>(kept, s.place()));
  return s.value(along(x.rows, rows), x.rows, static_cast<int>(s.values.size()));
}

inline Value draw_positions_in_batch(Scope& s) {
  const Value x = s.values.front();
  Shape shape = Shape::filled(x.dim(), 1);
  shape[x.rows] = -1;
  const Real places = arange<Float>(batch_offset(), batch_offset() + x.size(x.rows), s.place());
  return s.like(x, x + reshape(places, shape) / batch_size());
}

/// Along the rows, the result holds every sample twice.
inline Value draw_cat(Scope& s) {
  const Value x = s.with_features();
  const int dim = s.below(x.dim());
  if (dim != x.rows && !s.has_mixed()) return s.like(x, cat({x, cos(x)}, dim));
  if (x.filter != 0 || s.has_mixed()) return x;
  return s.value(cat({x, cos(x)}, dim), dim, static_cast<int>(s.values.size()));
}

inline Operations shape_operations() {
  using X = const Value&;
  return {
      {"reshape", &draw_reshape},
      {"flatten", &draw_flatten},
      {"squeeze", &draw_squeeze},
      {"permute", &draw_permute},
      {"transpose", &draw_transpose},
      {"embedding", &draw_lookup},
      {"along and local", &draw_filter},
      {"arange and batch_offset", &draw_positions_in_batch},
      new_dim("unsqueeze", [](const Real& x, int dim) { return unsqueeze(x, dim); }),
      new_dim("stack", [](const Real& x, int dim) { return stack({x, sin(x)}, dim); }),
      new_dim("expand",
              [](const Real& x, int dim) {
                Shape shape = Shape::filled(x.dim() + 1, -1);
                shape[dim] = 2;
                return expand(unsqueeze(x, dim), shape);
              }),
      along_dim("narrow",
                [](Scope& s, X x, int dim) {
                  const int start = s.below(x.whole[dim]);
                  return narrow(x, dim, start, s.between(1, x.whole[dim] - start));
                }),
      along_dim("select", [](Scope& s, X x, int dim) { return select(x, dim, s.one_of({0, -1})); }),
      along_dim("split", [](Scope&, X x, int dim) { return split(x, 2, dim).back(); }),
      along_dim("unbind", [](Scope&, X x, int dim) { return unbind(x, dim).back(); }),
      along_dim("chunk", [](Scope&, X x, int dim) { return chunk(x, 2, dim).front(); }),
      {"cat", &draw_cat},
      along_dim("expand_as", &prepend_token),
      along_dim("index_select",
                [](Scope& s, X x, int dim) { return index_select(x, dim, positions(s, x, dim)); }),
      along_dim("gather",
                [](Scope&, X x, int dim) { return gather(x, dim, argmin(generic(x), dim, true)); }),
      along_dim("pad",
                [](Scope& s, X x, int dim) {
                  std::vector<std::int64_t> amounts(2 * (x.dim() - dim));
                  amounts.back() = 1;
                  return pad(x, amounts, "constant", s.one_of({0.0, 0.5}));
                }),
  };
}

}  // namespace lockstep::test::random_programs
