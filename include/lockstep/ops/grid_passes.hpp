#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/joining.hpp"

// The passes of `grid_sample`, on images of [N, C, pixels] and a grid of [N, points, axes].
// `grid_values` and `grid_spread` are each other's gradients. A derivative by a coordinate is the
// same pass with a higher order, so these two give the gradients of every order.
namespace lockstep::detail {

inline Var grid_values(const Var& x, const Var& grid, const GridSampling& sampling);

/// Returns the derivative of `sum(values * grid_values(x, grid))` by the grid.
inline Var grid_gradient(const Var& values, const Var& x, const Var& grid,
                         const GridSampling& sampling) {
  std::vector<Var> parts;
  for (int axis = 0; axis < sampling.axes; ++axis) {
    GridSampling derived = sampling;
    ++derived.orders[axis];
    parts.push_back(sum(mul(values, grid_values(x, grid, derived)), ReducedDims::only(1, false)));
  }
  return stack(parts, 2);
}

inline Array empty_planes(const Var& values, const GridSampling& sampling) {
  const std::int64_t pixels = sampling.sizes[0] * sampling.sizes[1] * sampling.sizes[2];
  return empty_array({values.shape()[0], values.shape()[1], pixels}, values.dtype(),
                     values.device());
}

inline Var grid_spread(const Var& values, const Var& grid, const GridSampling& sampling) {
  const Array out = empty_planes(values, sampling);
  out.queue().grid_sample_backward(&out, nullptr, as_row_major(values.array()), nullptr,
                                   grid.array(), sampling);
  Var y(out);
  record("grid_sample", y, {values, grid}, {if_needed_by(grid, values), grid},
         [sampling](BackwardContext& b) {
           if (b.needs(0)) b.set(0, grid_values(b.grad(), b.saved(1), sampling));
           if (b.needs(1)) b.set(1, grid_gradient(b.saved(0), b.grad(), b.saved(1), sampling));
         });
  return y;
}

/// Computes both gradients with one kernel, which finds each point's taps once.
inline void set_grid_gradients(BackwardContext& b, const GridSampling& sampling) {
  const Var grid = b.saved(1);
  const Array x = b.needs(1) ? as_row_major(b.saved(0).array()) : Array{};
  const Array dx = b.needs(0) ? empty_planes(b.grad(), sampling) : Array{};
  const Array dgrid = b.needs(1) ? empty_array_like(grid.array(), grid.dtype()) : Array{};
  grid.array().queue().grid_sample_backward(dx.if_defined(), dgrid.if_defined(),
                                            as_row_major(b.grad().array()), x.if_defined(),
                                            grid.array(), sampling);
  if (b.needs(0)) b.set(0, Var(dx));
  if (b.needs(1)) b.set(1, Var(dgrid));
}

inline Var grid_values(const Var& x, const Var& grid, const GridSampling& sampling) {
  Var y(empty_array({x.shape()[0], x.shape()[1], grid.shape()[1]}, x.dtype(), x.device()));
  note_options(sampling.mode, sampling.padding, sampling.align_corners, std::span(sampling.sizes));
  y.array().queue().grid_sample(y.array(), as_row_major(x.array()), grid.array(), sampling);
  record("grid_sample", y, {x, grid}, {if_needed_by(grid, x), grid},
         [sampling](BackwardContext& b) {
           if (!b.creates_graph()) return set_grid_gradients(b, sampling);
           if (b.needs(0)) b.set(0, grid_spread(b.grad(), b.saved(1), sampling));
           if (b.needs(1)) b.set(1, grid_gradient(b.grad(), b.saved(0), b.saved(1), sampling));
         });
  return y;
}

}  // namespace lockstep::detail
