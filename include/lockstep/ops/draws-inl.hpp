#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "lockstep/ops/comparison.hpp"
#include "lockstep/ops/draws.hpp"
#include "lockstep/ops/rescaling.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE DrawTarget shared_target(const char* operation, const Shape& shape, Device device) {
  Sharding sharding;
  for (const std::int64_t size : shape) {
    add_host_value(sharding, operation, static_cast<double>(size));
    if (!is_row_count(size) || size == sharded_replica()->batch.whole) continue;
    sharding.doubt =
        "was drawn with this replica's number of samples, but every replica got the same numbers; "
        "draw for each row with randint_rows, randperm_rows or sample_rows, or write whole(t) if "
        "the size is fixed";
  }
  return {operation, shape, device, sharding};
}

LOCKSTEP_INLINE DrawTarget target_like(const char* operation, const Var& x) {
  return {operation, x.shape(), x.device(), sharding_of_draw(operation, x)};
}

LOCKSTEP_INLINE DrawTarget target_of_rows(const char* operation, const Var& x, Shape tail) {
  tail.insert(0, x.shape()[checked_dim(operation, 0, x.dims())]);
  return {operation, tail, x.device(), sharding_of_row_draw(operation, x, tail)};
}

LOCKSTEP_INLINE Var draw_on_device(const DrawTarget& target, const Draw& draw, DType dtype) {
  return random(target.operation, draw, target.shape, dtype, target.device, target.sharding);
}

LOCKSTEP_INLINE Var uploaded_draw(const DrawTarget& target, const void* values, DType dtype) {
  const Array array = empty_array(target.shape, dtype, target.device);
  copy_bytes(target.device, array.data, Device(), values, extent_bytes(array));
  return observed(target.operation, Var(array, tracks_sharding() ? target.sharding : Sharding{}));
}

LOCKSTEP_INLINE void check_probabilities(const Var& p, const Var& is_valid, const char* message) {
  if (p.device().is_cpu()) {
    if (*is_valid.array().as<bool>()) return;
    const Bounds bounds(cast(p, DType::float64), ReducedDims::all());
    fail(message, "; those given, of shape ", p.shape(), ", range from ",
         *bounds.low.array().as<double>(), " to ", *bounds.high.array().as<double>());
  }
  // Invalid values become an index that is out of range, which is the fault that a GPU can report.
  const Array index = relabelled(cast(logical_not(is_valid), DType::int64).array(), 1);
  const Array unused = empty_array(1, DType::int64, p.device());
  unused.queue().gather(unused, index, 0, index, message);
}

/// Throws unless the type holds all integers from `low` to `last`. Rounding would repeat some, and
/// could leave the range.
inline void check_holds_integers(const char* operation, std::int64_t low, std::int64_t last,
                                 DType dtype) {
  check_fits(operation, low, dtype);
  check_fits(operation, last, dtype);
  if (dtype == DType::int64 || dtype == DType::uint8) return;
  const int digits = !is_floating(dtype) ? 0 : with_floating(dtype, [&]<class T>() -> int {
    return std::numeric_limits<T>::digits;
  });
  const std::int64_t greatest = std::int64_t{1} << digits;
  if (low >= (is_floating(dtype) ? -greatest : 0) && last <= greatest) return;
  fail(operation, ": a tensor of ", dtype, " cannot hold all integers from ", low, " to ", last,
       "; draw them as std::int64_t");
}

LOCKSTEP_INLINE Var randint(DrawTarget target, std::int64_t low, std::int64_t high, DType dtype) {
  const std::uint64_t range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  if (low >= high || range > std::uint64_t{1} << 53U) {
    fail(target.operation, ": low is ", low, " and high is ", high,
         "; high must be greater, by at most 2^53");
  }
  check_holds_integers(target.operation, low, high - 1, dtype);
  add_host_value(target.sharding, target.operation, static_cast<double>(low));
  add_host_value(target.sharding, target.operation, static_cast<double>(high));
  // The product of the range and a double below 1 never rounds up to the range.
  const Var reals = draw_on_device(target, {Distribution::uniform, 0, static_cast<double>(range)},
                                   DType::float64);
  const Composite composite(target.operation);
  Var integers = cast(reals, DType::int64);
  if (low != 0) integers = add(integers, low);
  return with_sharding(cast(integers, dtype), reals.sharding());
}

/// Returns the integers below `count` after a Fisher-Yates shuffle.
inline std::vector<std::int64_t> shuffled_integers(const Draw& draw, std::int64_t count) {
  std::vector<std::int64_t> order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), std::int64_t{0});
  const Array fractions = empty_array(count, DType::float64, Device());
  fractions.queue().random(fractions,
                           Draw{.seed = draw.seed, .count = draw.count, .stream = draw.stream});
  for (std::int64_t i = 1; i < count; ++i) {
    const double place = fractions.as<double>()[i] * static_cast<double>(i + 1);
    std::swap(order[i], order[static_cast<std::int64_t>(place)]);
  }
  return order;
}

LOCKSTEP_INLINE Var randperm(const DrawTarget& target, DType dtype) {
  const Draw draw = next_draw(target.operation, {}, target.shape, target.sharding);
  const std::int64_t rows = target.shape[0];
  if (rows > 0) check_holds_integers(target.operation, 0, rows - 1, dtype);
  const bool has_all = draw.run_length == draw.whole_run_length;
  std::vector<std::int64_t> order =
      shuffled_integers(draw, has_all ? rows : draw.whole_run_length * target.sharding.stretches);
  // Every replica has shuffled the whole batch, and moves its own entries to the front.
  for (std::int64_t i = 0; !has_all && i < rows; ++i)
    order[i] = order[math::whole_position(draw, i)];
  return cast(uploaded_draw(target, order.data(), DType::int64), dtype);
}

LOCKSTEP_INLINE Var bernoulli(const Var& p) {
  const Var uniform = draw_on_device(target_like("bernoulli", p), unit_uniform, wide(p.dtype()));
  const Composite composite("bernoulli");
  const Var chances = widened(detach(p));
  const Bounds bounds(chances, ReducedDims::all());
  check_probabilities(chances, logical_and(ge(bounds.low, 0), le(bounds.high, 1)),
                      "bernoulli: the probabilities must lie between 0 and 1, as after a sigmoid");
  return with_sharding(cast(lt(uniform, chances), p.dtype()), uniform.sharding());
}

LOCKSTEP_INLINE Var bernoulli(DrawTarget target, double p, DType dtype) {
  if (!(p >= 0 && p <= 1)) fail(target.operation, ": p is ", p, "; give a probability from 0 to 1");
  add_host_value(target.sharding, target.operation, p);
  return cast(draw_on_device(target, {Distribution::bernoulli, p}, DType::float32), dtype);
}

}  // namespace lockstep::detail
