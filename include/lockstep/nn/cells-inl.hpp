#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/nn/batch_dim.hpp"
#include "lockstep/nn/cells.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE CellState run_cell(const char* name, Cell cell, const CellWeights& weights,
                                   const Var& x, CellState state) {
  check_same_device(
      name, {{"input", x}, {"weight_ih", weights.weight_ih}, {"h", state.h}, {"c", state.c}});
  const std::int64_t features = weights.weight_ih.shape()[1];
  if ((x.dims() != 1 && x.dims() != 2) || x.shape().back() != features) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), "; give [batch, ", features,
                     "] or [", features, "]");
  }
  Shape shape = x.shape();
  shape[x.dims() - 1] = weights.weight_hh.shape()[1];
  const char* cure = "give it the shape [batch, features]";
  check_split_along_batch(name, "the input", x, x.dims() - 2, cure);
  for (const Var* given : {&state.h, &state.c}) {
    if (!given->defined()) continue;
    check_split_along_batch(name, "the state", *given, x.dims() - 2, cure);
    if (given->shape() == shape) continue;
    fail<ShapeError>(name, ": the state has shape ", given->shape(), " for an input of shape ",
                     x.shape(), "; it must be ", shape);
  }
  Sharding sharding = elementwise_sharding(name, Linearity::none, shape, {x, state.h, state.c});
  sharding =
      layer_sharding(name, {x.array(), sharding}, 1, false,
                     {weights.weight_ih, weights.weight_hh, weights.bias_ih, weights.bias_hh});

  const Composite composite(name);
  const auto or_zeros = [&](const Var& given, DType dtype) {
    return given.defined() ? cast(given, dtype) : Var(full_array(shape, 0, dtype, x.device()));
  };
  state.h = or_zeros(state.h, x.dtype());
  if (cell == &lstm_cell) state.c = or_zeros(state.c, wide(x.dtype()));
  const Var from_input = linear(x, weights.weight_ih, weights.bias_ih);
  state = cell(from_input, linear(state.h, weights.weight_hh, weights.bias_hh), state);
  state.h = with_sharding(std::move(state.h), sharding);
  if (state.c.defined()) {
    state.c = cast(state.c, x.dtype());
    state.c = with_sharding(std::move(state.c), sharding);
  }
  return state;
}

}  // namespace lockstep::detail
