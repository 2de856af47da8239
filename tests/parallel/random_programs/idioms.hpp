#pragma once

#include <vector>

#include "parallel/random_programs/scope.hpp"

// Several steps each, as people write them: with tensors made in the replica, writes in place and
// loops. Most have a variant that slips, and so depends on the split.
namespace lockstep::test::random_programs {

/// A value that is the same everywhere. Unmarked, a later draw or sum could not tell that.
inline Value marked_constant(Scope& s, const Real& y) {
  return s.value(s.slips() || s.has_mixed() ? y : whole(y), -1, 0);
}

inline Real made_constant(Scope& s, const Shape& shape) {
  if (s.chance(0.5)) return full<Float>(shape, s.between(1, 3), s.place());
  std::vector<Float> values(shape.numel());
  for (Float& value : values) value = static_cast<Float>(static_cast<float>(s.between(-4, 4)) / 4);
  return tensor<Float>(values, shape, s.place());
}

inline Value draw_constant_table(Scope& s) {
  const Value x = s.shaped({2});
  const Real table = made_constant(s, {2});
  if (!x.has_rows()) return marked_constant(s, x * table);
  if (s.chance(0.5)) return s.like(x, x * tanh(table + s.weight({2})));
  s.note_crossing(x);
  return marked_constant(s, batch_mean(x, {0}) * table);
}

inline Value draw_total_of_losses(Scope& s) {
  const Value x = s.with_rows();
  Real total = zeros<Float>({}, s.place());
  for (int term = s.between(1, 3); term > 0; --term)
    total += cast<Float>(mse_loss(x, sin(x * term))) / term;
  if (s.has_mixed()) return s.crossed(x, total);
  return s.crossed(x, s.chance(0.5) ? batch_sum(total) : total);
}

inline Value draw_penalty(Scope& s) {
  const Value x = s.with_rows();
  Real penalty = s.chance(0.7) ? zeros<Float>({}, s.place()) : made_constant(s, {});
  for (int term = s.between(0, 2); term > 0; --term) penalty += sum(square(s.weight({2})));
  s.note_crossing(x);
  if (!s.slips()) return marked_constant(s, batch_sum(sum(x)) + penalty);
  return s.value(s.chance(0.5) ? batch_sum(sum(x) + penalty) : batch_sum(penalty), -1, 0);
}

inline Value draw_expand_by_size(Scope& s) {
  const Value x = s.shaped({2});
  if (!x.has_rows()) return x;
  const Real weight = s.weight({1, 2});
  Real rows = s.chance(0.7) ? expand(weight, {x.size(0), -1})
                            : ones<Float>({x.size(0), 2}, s.place()) * weight;
  const bool has_samples = x.filter == 0 && x.whole[0] == batch_size();
  if (!has_samples) return s.like(x, x * rows);
  if (s.chance(0.5)) rows = tanh(rows);
  if (!s.slips()) return s.like(x, x * rows);
  switch (s.below(5)) {
    case 0: return s.value(rows, -1, 0);
    case 1: return s.like(x, x * sum(rows, 0));
    case 2: return s.like(x, x + dropout(rows));
    case 3: return s.like(x, x * softmax(rows, 0));
    default: return s.value(batch_sum(rows), -1, 0);
  }
}

inline Value draw_write_through_view(Scope& s) {
  const Value x = s.shaped({2});
  if (!x.has_rows() || s.has_mixed()) return x;
  const Real table = s.chance(0.5) ? zeros<Float>({x.size(0), 3}, s.place())
                                   : ones<Float>({x.size(0), 3}, s.place());
  const Real earlier_view = transpose(table, 0, 1);
  const Real columns = narrow(table, 1, s.below(2), 2);
  if (s.chance(0.5)) {
    columns.copy_(x.detach());
  } else {
    columns.mul_(2).sub_(x.detach());
  }
  if (s.chance(0.3)) select(table, 1, 2).add_(1);
  return s.chance(0.5) ? s.like(x, table) : s.moved(x, 1, earlier_view);
}

inline Value draw_stacked_samples(Scope& s) {
  std::vector<Real> terms;
  terms.reserve(s.samples.size());
  const Real weight = s.weight({});
  for (const Real& sample : s.samples) terms.push_back(tanh(sample * weight));
  const int dim = s.below(terms.front().dim() + 1);
  if (s.slips()) {
    const Value x = s.values.front();
    return s.like(x, x - (s.chance(0.5) ? mean(stack(terms, dim)) : sum(terms.front())));
  }
  return s.value(stack(terms, dim), dim, 0);
}

inline Value draw_loop_over_samples(Scope& s) {
  const int slip = s.slips() ? s.below(4) : -1;
  const Real weight = s.weight({});
  Real total = full<Float>({}, slip == 0 ? 1 : 0, s.place());
  for (const Real& sample : s.samples) {
    const Reduction kind = slip == 1 ? Reduction::mean : Reduction::sum;
    total += cast<Float>(mse_loss(sample * weight, cos(sample), {kind}));
  }
  if (slip == 2) total = total + weight;
  if (slip == 3) total = tanh(total);
  return s.crossed(s.values.front(), slip == 1 && s.chance(0.5) ? total : batch_sum(total));
}

inline Value draw_own_rows(Scope& s) {
  const Value x = s.values.front();
  s.note_crossing(x);
  const Real all = softmax(all_gather(x), x.rows);
  if (!s.slips()) return s.like(x, own_rows(all, x.rows));
  const Real slice = narrow(all, x.rows, batch_offset(), x.size(x.rows));
  return s.chance(0.5) ? s.value(slice, -1, 0) : s.like(x, x * sum(slice));
}

inline Value draw_two_views(Scope& s) {
  const Value x = s.shaped({2});
  if (!x.has_rows() || x.filter != 0 || s.has_mixed()) return x;
  const Statistic mean = s.statistic({2});
  const Statistic variance = s.statistic({2});
  s.note_crossing(x);
  const Real both = dropout(batch_norm(cat({x, sin(x)}), mean, variance, {}, {}, true, 0.1, 0.1));
  const std::vector<Real> views = s.chance(0.5) ? chunk(both, 2) : split(both, x.size(0));
  return s.like(x, views[0] - views[1]);
}

inline Operations idioms() {
  return {
      {"a constant table", &draw_constant_table},
      {"a total of losses", &draw_total_of_losses},
      {"a penalty", &draw_penalty},
      {"expand by the shard's size", &draw_expand_by_size},
      {"a write through a view", &draw_write_through_view},
      {"stacked samples", &draw_stacked_samples},
      {"a loop over samples", &draw_loop_over_samples},
      {"own_rows", &draw_own_rows},
      {"two views in one pass", &draw_two_views},
  };
}

}  // namespace lockstep::test::random_programs
