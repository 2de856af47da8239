#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/ops/recurrence.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE CellState lstm_cell(const Var& from_input, const Var& from_hidden,
                                    const CellState& last) {
  const std::vector<Var> gates = chunk(cast(add(from_input, from_hidden), last.c.dtype()), 4, -1);
  const Var kept = mul(sigmoid(gates[1]), last.c);
  const Var admitted = sigmoid(gates[0]);
  const Var c = add(kept, mul(admitted, tanh(gates[2])));
  const Var shown = sigmoid(gates[3]);
  return {cast(mul(shown, tanh(c)), last.h.dtype()), c};
}

LOCKSTEP_INLINE CellState gru_cell(const Var& from_input, const Var& from_hidden,
                                   const CellState& last) {
  const std::vector<Var> input = chunk(from_input, 3, -1);
  const std::vector<Var> hidden = chunk(from_hidden, 3, -1);
  const Var reset = sigmoid(add(input[0], hidden[0]));
  const Var update = sigmoid(add(input[1], hidden[1]));
  const Var candidate = tanh(add(input[2], mul(reset, hidden[2])));
  return {add(candidate, mul(update, sub(last.h, candidate)))};
}

inline CellState tanh_cell(const Var& from_input, const Var& from_hidden,
                           const CellState& /*last*/) {
  return {tanh(add(from_input, from_hidden))};
}

inline CellState relu_cell(const Var& from_input, const Var& from_hidden,
                           const CellState& /*last*/) {
  return {relu(add(from_input, from_hidden))};
}

LOCKSTEP_INLINE Cell rnn_cell(const char* layer, std::string_view nonlinearity) {
  if (nonlinearity == "tanh") return &tanh_cell;
  if (nonlinearity == "relu") return &relu_cell;
  fail(layer, ": there is no nonlinearity '", nonlinearity, "'; use tanh or relu");
}

LOCKSTEP_INLINE Var unrolled(Cell cell, const CellWeights& weights, const Var& x,
                             const Var& is_live, bool is_reversed, CellState& state) {
  // The inputs do not depend on the state, so one large matrix product serves all steps.
  const Var from_inputs = linear(x, weights.weight_ih, weights.bias_ih);
  const std::int64_t steps = x.shape()[0];
  std::vector<Var> outputs(static_cast<std::size_t>(steps));
  for (std::int64_t i = 0; i < steps; ++i) {
    const std::int64_t t = is_reversed ? steps - 1 - i : i;
    const Var from_input = select(from_inputs, 0, t);
    CellState next = cell(from_input, linear(state.h, weights.weight_hh, weights.bias_hh), state);
    if (is_live.defined()) {
      const Var goes_on = select(is_live, 0, t);
      next.h = where(goes_on, next.h, state.h);
      if (next.c.defined()) next.c = where(goes_on, next.c, state.c);
    }
    state = std::move(next);
    outputs[t] = state.h;
  }
  const Var all = stack(outputs, 0);
  return is_live.defined() ? where(is_live, all, 0) : all;
}

}  // namespace lockstep::detail
