#pragma once

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/joining.hpp"
#include "lockstep/ops/linear.hpp"

namespace lockstep::detail {

/// An LSTM has `c` as well as `h`. It stays in float for bfloat16, since it sums over all steps.
struct CellState {
  Var h{};
  Var c{};
};

/// The biases may be undefined.
struct CellWeights {
  Var weight_ih;
  Var weight_hh;
  Var bias_ih;
  Var bias_hh;
};

/// From the products of a step's input and of the last `h` with their weights, the next state.
using Cell = CellState (*)(const Var& from_input, const Var& from_hidden, const CellState& last);

/// The gates are input, forget, candidate and output.
CellState lstm_cell(const Var& from_input, const Var& from_hidden, const CellState& last);

/// The gates are reset, update and candidate.
CellState gru_cell(const Var& from_input, const Var& from_hidden, const CellState& last);

/// Returns `h` at every step of `x`, [steps, batch, features], and leaves the last in `state`.
/// Where `is_live`, [steps, batch, 1], is defined and false, the state stands still and the output
/// is zero: so going backward, each sequence starts at its own end.
Var unrolled(Cell cell, const CellWeights& weights, const Var& x, const Var& is_live,
             bool is_reversed, CellState& state);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/recurrence-inl.hpp"
#endif
