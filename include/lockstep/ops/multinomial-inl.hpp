#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/extrema.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/multinomial.hpp"
#include "lockstep/ops/rescaling.hpp"
#include "lockstep/ops/slicing.hpp"
#include "lockstep/ops/triangle.hpp"

// Both methods draw in double. With float's 24 bits, a large vocabulary's rare words would come far
// too often, or never.
namespace lockstep::detail {

/// The number of categories in one group of `draw_by_groups`.
inline constexpr std::int64_t categories_per_group = 8;

inline std::int64_t category_groups(std::int64_t categories) {
  return (categories + categories_per_group - 1) / categories_per_group;
}

/// Draws with replacement. It chooses a group of categories by a recursive call on the groups'
/// totals, and then a member by that group's running sums. So the work for one sample is
/// logarithmic in the number of categories. `p` is [categories, rows], `uniform` is [levels,
/// samples, rows], and the result is [samples, rows].
inline Var draw_by_groups(const Var& p, const Var& uniform, const Var& lower_triangle) {
  constexpr std::int64_t members = categories_per_group;
  const std::int64_t groups = category_groups(p.shape()[0]);
  const std::int64_t rows = p.shape()[1];
  // Category c is member c / groups of group c % groups.
  const Array padded = full_array({members * groups, rows}, 0, DType::float64, p.device());
  copy_array(narrowed(padded, 0, 0, p.shape()[0]), p.array());
  Var sums = matmul(lower_triangle, Var(relabelled(padded, {members, groups * rows})));
  sums = reshape(sums, {members, groups, rows});
  Var group;
  if (groups > 1) {
    const Var others = narrow(uniform, 0, 1, uniform.shape()[0] - 1);
    group = draw_by_groups(select(sums, 0, -1), others, lower_triangle);
    sums = gathered("multinomial", sums, 1, expanded(group, {members, uniform.shape()[1], rows}));
  }
  const Var threshold = mul(select(uniform, 0, 0), select(sums, 0, -1));
  const Var member = sum(le(narrow(sums, 0, 0, members - 1), threshold), Shape(0));
  return groups > 1 ? add(mul(member, groups), group) : member;
}

/// Checks `p`, whose rows must each have `needed` categories that can be drawn.
inline void check_multinomial_weights(const Var& p, std::int64_t needed) {
  const Bounds bounds(p, ReducedDims::only(1, true));
  const Var is_finite = lt(bounds.high, std::numeric_limits<double>::infinity());
  const Var has_enough =
      needed == 1 ? gt(bounds.high, 0) : ge(sum(gt(p, 0), Shape(1), true), needed);
  const Var is_valid = logical_and(logical_and(ge(bounds.low, 0), is_finite), has_enough);
  check_probabilities(
      p, eq(sum(logical_not(is_valid)), 0),
      "multinomial: the probabilities must be finite and not negative, as after a softmax, and "
      "each row needs a positive one, or without replacement one for each sample");
}

/// Draws from the rows of the matrix `p`. `target` gives the name, the device and the sharding.
inline Var draw_categories(DrawTarget target, const Var& p, std::int64_t samples,
                           bool replacement) {
  const char* name = target.operation;
  const std::int64_t rows = p.shape()[0];
  const std::int64_t categories = p.shape()[1];
  if (samples < 1 || categories < (replacement ? 1 : samples)) {
    fail<ShapeError>(
        name, ": num_samples is ", samples, " for ", categories,
        " categories; both must be positive, and more samples than categories need replacement");
  }
  add_host_value(target.sharding, name, static_cast<double>(samples));
  const bool is_by_groups = replacement || samples == 1;
  std::int64_t levels = 1;
  for (std::int64_t n = category_groups(categories); n > 1; n = category_groups(n)) ++levels;
  target.shape = is_by_groups ? Shape{rows, levels, samples} : p.shape();
  const Var uniform = draw_on_device(target, unit_uniform, DType::float64);

  const Composite composite(name);
  const Var weights = detach(p);
  check_multinomial_weights(weights, is_by_groups ? 1 : samples);
  if (is_by_groups) {
    const Var all(
        full_array({categories_per_group, categories_per_group}, 1, DType::float64, p.device()));
    const Var drawn = draw_by_groups(transpose(weights, 0, 1), permute(uniform, {1, 2, 0}),
                                     triangle(name, all, 0, true));
    return with_sharding(contiguous(transpose(drawn, 0, 1)), uniform.sharding());
  }
  // Each category waits for an exponential time with its own rate, and the first to arrive win.
  const Var keys = div(cast(weights, DType::float64), log(uniform));
  return with_sharding(topk(keys, samples, 1, false).indices, uniform.sharding());
}

LOCKSTEP_INLINE Var multinomial(const Var& p, std::int64_t samples, bool replacement) {
  if (p.dims() != 1 && p.dims() != 2) {
    fail<ShapeError>("multinomial: the probabilities have shape ", p.shape(),
                     "; give [categories] or [rows, categories]");
  }
  DrawTarget target = target_like("multinomial", p);
  if (has_rows_along(p, p.dims() - 1)) {
    target.sharding = target.sharding.mixed_by(
        "multinomial",
        "to draw among the batch's samples, apply all_gather to the probabilities first");
  }
  if (p.dims() == 2) return draw_categories(target, p, samples, replacement);
  const Var drawn = draw_categories(target, unsqueeze(p, 0), samples, replacement);
  return Var(relabelled(drawn.array(), samples), drawn.sharding());
}

LOCKSTEP_INLINE Var multinomial_rows(const Var& x, const Var& p, std::int64_t samples,
                                     bool replacement) {
  const char* name = "multinomial_rows";
  check_same_device(name, {{"input", x}, {"p", p}});
  if (p.dims() != 1 || kept_sharding(p).kind == Sharding::shard) {
    fail<ShapeError>(name, ": the probabilities, of shape ", p.shape(),
                     ", must be one vector for all rows; pass them as whole(t), or use multinomial "
                     "if each row has its own");
  }
  DrawTarget target = target_of_rows(name, x, {});
  if (tracks_sharding()) {
    const View rows{.shape = target.shape, .strides = 1};
    target.sharding = layer_sharding(name, {rows, target.sharding}, 1, false, {p});
  }
  return draw_categories(target, expanded(detach(p), {target.shape[0], p.numel()}), samples,
                         replacement);
}

}  // namespace lockstep::detail
