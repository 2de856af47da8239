#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/recurrence.hpp"

// Single steps of the recurrent layers. The input is [batch, input_size] or [input_size], and a
// state has `hidden_size` in place of `input_size`. An undefined state means zeros.
namespace lockstep {
namespace nn {

/// The options of `LSTMCell` and `GRUCell`.
struct CellOptions {
  /// Whether the cell has `bias_ih` and `bias_hh`.
  bool bias = true;
};

/// The options of `RNNCell`.
struct RNNCellOptions {
  /// Whether the cell has `bias_ih` and `bias_hh`.
  bool bias = true;
  std::string nonlinearity = "tanh";  ///< Or "relu".
};

}  // namespace nn

namespace detail {

CellState run_cell(const char* name, Cell cell, const CellWeights& weights, const Var& x,
                   CellState state);

/// Holds the parameters of a cell.
template <Floating T>
class CellLayer {
 public:
  std::int64_t input_size;   ///< The features of the input.
  std::int64_t hidden_size;  ///< The features of the state.
  /// [gates * hidden_size, input_size], where an RNN has 1 gate, a GRU 3 and an LSTM 4.
  Parameter<T> weight_ih;
  Parameter<T> weight_hh;  ///< [gates * hidden_size, hidden_size]
  /// `bias_ih` and `bias_hh` are [gates * hidden_size], or undefined without `bias`.
  Parameter<T> bias_ih;
  Parameter<T> bias_hh;

  std::string extra_repr() const {
    return concat(input_size, ", ", hidden_size, setting("bias", bias_ih.defined(), true));
  }

  void lockstep_list(Inventory& inventory, const std::string& prefix) {
    inventory.add_members(prefix, "weight_ih, weight_hh, bias_ih, bias_hh", weight_ih, weight_hh,
                          bias_ih, bias_hh);
  }
  Listed<Parameter<T>> lockstep_listed() const { return {}; }

 protected:
  CellLayer(const char* name, int gates, std::int64_t inputs, std::int64_t hidden, bool has_bias)
      : input_size(inputs), hidden_size(hidden), name_(name) {
    check_layer_size(name, "input_size", inputs);
    check_layer_size(name, "hidden_size", hidden, 1);
    const std::int64_t rows = checked_numel(name, {gates, hidden});
    weight_ih = uniform_parameter<T>({rows, inputs}, hidden);
    weight_hh = uniform_parameter<T>({rows, hidden}, hidden);
    if (has_bias) bias_ih = uniform_parameter<T>(rows, hidden);
    if (has_bias) bias_hh = uniform_parameter<T>(rows, hidden);
  }

  CellState step(Cell cell, const Tensor<T>& x, const Tensor<T>& h, const Tensor<T>& c = {}) const {
    const CellWeights weights{var(weight_ih), var(weight_hh), var(bias_ih), var(bias_hh)};
    return run_cell(name_, cell, weights, var(x), CellState{var(h), var(c)});
  }

 private:
  const char* name_;
};

}  // namespace detail

namespace nn {

/// One step of an `RNN`, which returns the next `h`. `x` is [batch, input_size] or [input_size],
/// and `h` has `hidden_size` in place of `input_size`. An undefined state means zeros.
/// Sharding rule: per sample.
template <Floating T = float>
struct RNNCell : detail::CellLayer<T> {
  RNNCell(std::int64_t inputs, std::int64_t hidden, const RNNCellOptions& settings = {})
      : detail::CellLayer<T>("RNNCell", 1, inputs, hidden, settings.bias),
        nonlinearity(settings.nonlinearity) {
    detail::rnn_cell("RNNCell", nonlinearity);
  }

  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& h = {}) const {
    return detail::typed<T>(this->step(detail::rnn_cell("RNNCell", nonlinearity), x, h).h);
  }

  std::string extra_repr() const {
    return detail::CellLayer<T>::extra_repr() +
           detail::setting("nonlinearity", nonlinearity, "tanh");
  }

  std::string nonlinearity;  ///< "tanh" or "relu".
  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// One step of a `GRU`, which returns the next `h`. Shapes and sharding are as in `RNNCell`.
template <Floating T = float>
struct GRUCell : detail::CellLayer<T> {
  GRUCell(std::int64_t inputs, std::int64_t hidden, const CellOptions& settings = {})
      : detail::CellLayer<T>("GRUCell", 3, inputs, hidden, settings.bias) {}

  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& h = {}) const {
    return detail::typed<T>(this->step(&detail::gru_cell, x, h).h);
  }

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// One step of an `LSTM`, which returns the next `h` and `c`. Shapes and sharding are as in
/// `RNNCell`.
template <Floating T = float>
struct LSTMCell : detail::CellLayer<T> {
  /// `h` and `c`.
  using State = std::tuple<Tensor<T>, Tensor<T>>;

  LSTMCell(std::int64_t inputs, std::int64_t hidden, const CellOptions& settings = {})
      : detail::CellLayer<T>("LSTMCell", 4, inputs, hidden, settings.bias) {}

  State forward(const Tensor<T>& x, const State& state = {}) const {
    const detail::CellState next =
        this->step(&detail::lstm_cell, x, std::get<0>(state), std::get<1>(state));
    return {detail::typed<T>(next.h), detail::typed<T>(next.c)};
  }

  LOCKSTEP_DETAIL_MODULE_INTERFACE
  /// Lets the state be written as `{h, c}`.
  State operator()(const Tensor<T>& x, const State& state) const {
    return detail::call_forward(*this, x, state);
  }
};

}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/cells-inl.hpp"
#endif
