#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/ops/linspace.hpp"
#include "lockstep/tensor/checks.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var linspace(double start, double end, std::int64_t steps, DType dtype,
                             Device device) {
  if (steps < 0) fail<ShapeError>("linspace: steps is ", steps, "; it must not be negative");
  if (!is_floating(dtype)) {
    check_fits("linspace", start, dtype);
    check_fits("linspace", end, dtype);
    start = std::trunc(start);
    end = std::trunc(end);
  }
  const DType real = is_floating(dtype) ? dtype : DType::float64;
  const double step = steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
  // The second half counts back from `end`, so that both ends are exact.
  const std::int64_t half = steps > 1 ? steps / 2 : steps;
  Array values = empty_array(steps, real, device);
  const Array rest = empty_array(steps - half, real, device);
  Queue& queue = values.queue();
  queue.sequence(narrowed(values, 0, 0, half), start, step);
  queue.sequence(rest, end, -step);
  queue.copy(narrowed(values, 0, half, steps - half), reversed_view(rest, 0));
  if (real != dtype) values = converted(values, values.strides, dtype);
  const Scalar ends[] = {start, end};
  return observed("linspace", Var(values, filled_sharding("linspace", values.shape, ends, false)));
}

}  // namespace lockstep::detail
