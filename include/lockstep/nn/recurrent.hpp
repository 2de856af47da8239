#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/recurrence.hpp"

namespace lockstep {
namespace nn {

/// The options of `LSTM` and `GRU`.
struct RecurrentOptions {
  /// The number of layers, each of which reads the output of the one before.
  std::int64_t num_layers = 1;
  bool bias = true;  ///< Whether the layers have biases.
  /// Puts the batch before the steps in the input and the output, but not in the state.
  bool batch_first = false;
  double dropout = 0;  ///< Applies between layers, in training only.
  /// Also runs from the last step back, which doubles the output's features.
  bool bidirectional = false;
};

/// The options of `RNN`.
struct RNNOptions {
  std::int64_t num_layers = 1;        ///< As in `RecurrentOptions`.
  std::string nonlinearity = "tanh";  ///< Or "relu".
  /// `bias`, `batch_first`, `dropout` and `bidirectional` are as in `RecurrentOptions`.
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

}  // namespace nn

namespace detail {

struct RecurrentResult {
  Var output;
  CellState state;
};

/// Runs all layers and directions of a recurrent layer. `initial` is the state before the first
/// step. It and `lengths` may be undefined.
RecurrentResult run_recurrent(Cell cell, const nn::RecurrentOptions& options, bool is_training,
                              const std::vector<CellWeights>& weights, const Var& x,
                              const CellState& initial, const Var& lengths);

/// Holds the options and parameters of an `LSTM`, a `GRU` or an `RNN`.
template <Floating T>
class Recurrent {
 public:
  /// The parameters of one direction of one layer. Their keys end in `_l0`, `_l0_reverse`, `_l1`
  /// and so on, as in PyTorch.
  struct Weights {
    Parameter<T> weight_ih;  ///< [gates * hidden_size, the layer's inputs]
    Parameter<T> weight_hh;  ///< [gates * hidden_size, hidden_size]
    /// `bias_ih` and `bias_hh` are [gates * hidden_size], or undefined without `bias`.
    Parameter<T> bias_ih;
    Parameter<T> bias_hh;
  };

  /// `input_size`, `hidden_size` and `options` are the constructor's arguments.
  std::int64_t input_size;
  std::int64_t hidden_size;
  nn::RecurrentOptions options;
  std::vector<Weights> all_weights;  ///< Layer by layer, with the reverse direction second.

  std::string extra_repr() const {
    return concat(input_size, ", ", hidden_size, setting("num_layers", options.num_layers, 1),
                  setting("bias", options.bias, true),
                  setting("batch_first", options.batch_first, false),
                  setting("dropout", options.dropout, 0),
                  setting("bidirectional", options.bidirectional, false));
  }

  void lockstep_list(Inventory& inventory, const std::string& prefix) {
    const std::size_t directions = options.bidirectional ? 2 : 1;
    for (std::size_t i = 0; i < all_weights.size(); ++i) {
      const std::string suffix =
          concat("_l", i / directions, i % directions == 1 ? "_reverse" : "");
      inventory.add(concat(prefix, "weight_ih", suffix), all_weights[i].weight_ih);
      inventory.add(concat(prefix, "weight_hh", suffix), all_weights[i].weight_hh);
      inventory.add(concat(prefix, "bias_ih", suffix), all_weights[i].bias_ih);
      inventory.add(concat(prefix, "bias_hh", suffix), all_weights[i].bias_hh);
    }
  }
  Listed<Parameter<T>> lockstep_listed() const { return {}; }

 protected:
  Recurrent(const char* name, int gates, std::int64_t inputs, std::int64_t hidden,
            const nn::RecurrentOptions& settings)
      : input_size(inputs), hidden_size(hidden), options(settings) {
    check_layer_size(name, "input_size", inputs, 1);
    check_layer_size(name, "hidden_size", hidden, 1);
    check_layer_size(name, "num_layers", options.num_layers, 1);
    if (!(options.dropout >= 0 && options.dropout <= 1)) {
      fail(name, ": dropout is ", options.dropout, "; give a probability from 0 to 1");
    }
    const std::int64_t directions = options.bidirectional ? 2 : 1;
    const std::int64_t rows = checked_numel(name, {gates, hidden});
    for (std::int64_t i = 0; i < options.num_layers * directions; ++i) {
      const std::int64_t features = i < directions ? inputs : hidden * directions;
      all_weights.push_back({uniform_parameter<T>({rows, features}, hidden),
                             uniform_parameter<T>({rows, hidden}, hidden),
                             options.bias ? uniform_parameter<T>(rows, hidden) : Parameter<T>(),
                             options.bias ? uniform_parameter<T>(rows, hidden) : Parameter<T>()});
    }
  }

  RecurrentResult run(Cell cell, bool is_training, const Tensor<T>& x, const CellState& initial,
                      const Tensor<std::int64_t>& lengths) const {
    std::vector<CellWeights> weights;
    weights.reserve(all_weights.size());
    for (const Weights& w : all_weights) {
      weights.push_back({var(w.weight_ih), var(w.weight_hh), var(w.bias_ih), var(w.bias_hh)});
    }
    return run_recurrent(cell, options, is_training, weights, var(x), initial, var(lengths));
  }
};

}  // namespace detail

namespace nn {

/// Runs long short-term memory layers over a sequence, with `inputs` features in and `hidden` out
/// for each direction. The input is [steps, batch, input_size], or [batch, steps, input_size] with
/// `batch_first`. The results are the last layer's `h` at every step, and the final state. A state
/// has the shape [layers * directions, batch, hidden_size], so its batch is dimension 1.
/// `DataParallel` joins a returned state along that dimension, and splits one that is passed as
/// `along(1, h)`.
///
/// `lengths` has the shape [batch], may be on any device, and gives the length of each sequence.
/// Past its end, a sequence's state no longer changes and its output is zero. The output keeps the
/// padded length.
template <Floating T = float>
class LSTM : public detail::Recurrent<T> {
 public:
  using State = std::tuple<Tensor<T>, Tensor<T>>;  ///< `h` and `c`. Undefined means zeros.

  LSTM(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& settings = {})
      : detail::Recurrent<T>("LSTM", 4, inputs, hidden, settings) {}

  std::tuple<Tensor<T>, State> forward(const Tensor<T>& x, const State& state = {},
                                       const Tensor<std::int64_t>& lengths = {}) const {
    using detail::typed, detail::var;
    const detail::CellState initial{var(std::get<0>(state)), var(std::get<1>(state))};
    const auto [output, last] = this->run(&detail::lstm_cell, is_training(), x, initial, lengths);
    return {typed<T>(output), State(typed<T>(last.h), typed<T>(last.c))};
  }
  std::tuple<Tensor<T>, State> forward(const Tensor<T>& x,
                                       const Tensor<std::int64_t>& lengths) const {
    return forward(x, State(), lengths);
  }

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Works as `LSTM` does, except that the state is the single tensor `h`.
template <Floating T = float>
class GRU : public detail::Recurrent<T> {
 public:
  GRU(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& settings = {})
      : detail::Recurrent<T>("GRU", 3, inputs, hidden, settings) {}

  std::tuple<Tensor<T>, Tensor<T>> forward(const Tensor<T>& x, const Tensor<T>& state = {},
                                           const Tensor<std::int64_t>& lengths = {}) const {
    using detail::typed, detail::var;
    const detail::CellState initial{var(state)};
    const auto [output, last] = this->run(&detail::gru_cell, is_training(), x, initial, lengths);
    return {typed<T>(output), typed<T>(last.h)};
  }
  std::tuple<Tensor<T>, Tensor<T>> forward(const Tensor<T>& x,
                                           const Tensor<std::int64_t>& lengths) const {
    return forward(x, Tensor<T>(), lengths);
  }

  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

/// Works as `GRU` does, with the step `h = nonlinearity(linear(x) + linear(h))`.
template <Floating T = float>
class RNN : public detail::Recurrent<T> {
 public:
  RNN(std::int64_t inputs, std::int64_t hidden, const RNNOptions& settings = {})
      : detail::Recurrent<T>(
            "RNN", 1, inputs, hidden,
            RecurrentOptions{settings.num_layers, settings.bias, settings.batch_first,
                             settings.dropout, settings.bidirectional}),
        nonlinearity(settings.nonlinearity) {
    detail::rnn_cell("RNN", nonlinearity);
  }

  std::tuple<Tensor<T>, Tensor<T>> forward(const Tensor<T>& x, const Tensor<T>& state = {},
                                           const Tensor<std::int64_t>& lengths = {}) const {
    using detail::typed, detail::var;
    const detail::CellState initial{var(state)};
    const auto [output, last] =
        this->run(detail::rnn_cell("RNN", nonlinearity), is_training(), x, initial, lengths);
    return {typed<T>(output), typed<T>(last.h)};
  }
  std::tuple<Tensor<T>, Tensor<T>> forward(const Tensor<T>& x,
                                           const Tensor<std::int64_t>& lengths) const {
    return forward(x, Tensor<T>(), lengths);
  }

  std::string extra_repr() const {
    return detail::Recurrent<T>::extra_repr() +
           detail::setting("nonlinearity", nonlinearity, "tanh");
  }

  std::string nonlinearity;  ///< "tanh" or "relu".
  LOCKSTEP_DETAIL_MODULE_INTERFACE
};

}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/recurrent-inl.hpp"
#endif
