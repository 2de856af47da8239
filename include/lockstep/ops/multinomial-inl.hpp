#pragma once

#include <cstdint>
#include <limits>

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/extrema.hpp"
#include "lockstep/ops/multinomial.hpp"
#include "lockstep/ops/rescaling.hpp"
#include "lockstep/ops/slicing.hpp"

// Both methods draw in double. With float's 24 bits, a large vocabulary's rare words would come far
// too often, or never.
namespace lockstep::detail {

/// Points on a line along which the categories lie end to end, each as long as its probability.
struct PointsInCategories {
  Var category;
  Var offset;  ///< The distance from the start of that category.
};

/// Draws with replacement, from `p` of [rows, categories] and `uniform` of [rows, samples]. It
/// pairs each category of the first half with one of the second, draws a pair by a recursive call,
/// and chooses within it. So the work for one sample is logarithmic in the number of categories.
inline PointsInCategories draw_by_halves(const Var& p, const Var& uniform) {
  const std::int64_t half = (p.shape()[1] + 1) / 2;
  const std::int64_t pairs = p.shape()[1] - half;
  if (pairs == 0)
    return {Var(full_array(uniform.shape(), 0, DType::int64, p.device())), mul(uniform, p)};
  const Var totals = clone(narrow(p, 1, 0, half));
  const Array paired = narrowed(totals.array(), 1, 0, pairs);
  map_into<math::Add>(paired, paired, narrowed(p.array(), 1, half, pairs));
  const auto [pair, offset] = draw_by_halves(totals, uniform);
  const Var first = gathered("multinomial", p, 1, pair);
  const Var is_second = ge(offset, first);
  return {where(is_second, add(pair, half), pair), where(is_second, sub(offset, first), offset)};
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
  const bool repeats = replacement && samples > 1;
  target.shape = Shape{rows, repeats ? samples : categories};
  const Var uniform = draw_on_device(target, unit_uniform, DType::float64);

  const Composite composite(name);
  check_multinomial_weights(detach(p), repeats ? 1 : samples);
  const Var weights = cast(detach(p), DType::float64);
  if (repeats)
    return with_sharding(contiguous(draw_by_halves(weights, uniform).category), uniform.sharding());
  // Each category waits for an exponential time with its own rate, and the first to arrive win.
  const Var keys = div(weights, log(uniform));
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
