#pragma once

#include <string_view>

#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/joining.hpp"
#include "lockstep/ops/linear.hpp"

// The cells of the recurrent layers, and the loop that runs a cell over time-major input.
namespace lockstep::detail {

/// The state of a cell. Only an LSTM has `c`, which is float in a 16-bit layer because it
/// accumulates over all steps.
struct CellState {
  Var h{};
  Var c{};
};

/// The parameters of one direction of one layer. The biases may be undefined.
struct CellWeights {
  Var weight_ih;
  Var weight_hh;
  Var bias_ih;
  Var bias_hh;
};

/// Computes the next state. `from_input` and `from_hidden` are the step's input and the last `h`,
/// each after its linear layer.
using Cell = CellState (*)(const Var& from_input, const Var& from_hidden, const CellState& last);

/// The weights hold the gates in the order input, forget, candidate, output.
CellState lstm_cell(const Var& from_input, const Var& from_hidden, const CellState& last);

/// The weights hold the gates in the order reset, update, candidate.
CellState gru_cell(const Var& from_input, const Var& from_hidden, const CellState& last);

/// Returns the cell of a plain RNN. Throws unless `nonlinearity` is "tanh" or "relu".
Cell rnn_cell(const char* layer, std::string_view nonlinearity);

/// Runs one direction of one layer over `x`, [steps, batch, features], as steps of a composite
/// operation. Returns `h` at every step, and leaves the last state in `state`. `is_live` is
/// undefined or [steps, batch, 1]. Where it is false, the state does not change and the output is
/// zero, so in the reverse direction each sequence starts at its own end.
Var unrolled(Cell cell, const CellWeights& weights, const Var& x, const Var& is_live,
             bool is_reversed, CellState& state);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/recurrence-inl.hpp"
#endif
