#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/nn/batch_dim.hpp"
#include "lockstep/nn/recurrent.hpp"
#include "lockstep/ops/arange.hpp"
#include "lockstep/ops/dropout.hpp"
#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/ops/reshape.hpp"

namespace lockstep::detail {

/// Runs all layers and directions of a recurrent layer. One is made for each call.
class RecurrentStack {
 public:
  const char* name;
  Cell cell;
  const nn::RecurrentOptions& options;
  bool is_training;
  const std::vector<CellWeights>& weights;

  RecurrentResult run(const Var& x, CellState initial, const Var& lengths) const {
    check_input(x);
    const bool is_batch = x.dims() == 3;
    const int batch_dim = !is_batch ? -1 : options.batch_first ? 0 : 1;
    const std::int64_t batch = is_batch ? x.shape()[batch_dim] : 1;
    const Sharding sharding = batch_sharding(x, batch_dim, initial, lengths);

    const Composite steps(name);
    const auto as_state = [&](const Var& given, DType dtype) {
      if (given.defined()) return cast(is_batch ? given : unsqueeze(given, 1), dtype);
      return Var(full_array(state_shape(batch), 0, dtype, x.device()));
    };
    initial.h = as_state(initial.h, x.dtype());
    if (cell == &lstm_cell) initial.c = as_state(initial.c, wide(x.dtype()));
    const Var sequence = !is_batch ? unsqueeze(x, 1) : batch_dim == 0 ? transpose(x, 0, 1) : x;
    RecurrentResult result =
        run_layers(sequence, initial, step_mask(sequence, lengths), sharding.moved_to(1));

    if (batch_dim == 0) result.output = transpose(result.output, 0, 1);
    const auto finish = [&](Var& value, int dim) {
      if (!value.defined()) return;
      value = cast(is_batch ? value : without_dim(value, 1), x.dtype());
      value = with_sharding(std::move(value), sharding.moved_to(dim));
    };
    finish(result.output, batch_dim);
    finish(result.state.h, 1);
    finish(result.state.c, 1);
    return result;
  }

 private:
  Shape state_shape(std::int64_t batch) const {
    return {std::ssize(weights), batch, weights.front().weight_hh.shape()[1]};
  }

  void check_input(const Var& x) const {
    check_same_device(name, {{"input", x}, {"weight_ih_l0", weights.front().weight_ih}});
    const std::int64_t features = weights.front().weight_ih.shape()[1];
    if ((x.dims() == 2 || x.dims() == 3) && x.shape().back() == features &&
        x.shape()[x.dims() == 3 && options.batch_first ? 1 : 0] > 0) {
      return;
    }
    fail<ShapeError>(name, ": the input has shape ", x.shape(), "; give ",
                     options.batch_first ? "[batch, steps, " : "[steps, batch, ", features,
                     "] or [steps, ", features, "], with at least one step");
  }

  /// Returns a one-dimensional view of `value` along its batch dimension `dim`, or of one element
  /// if `dim` is -1. The arguments hold their batch in different dimensions, and these views let
  /// the elementwise sharding rule compare them. Throws if `value` is split along another
  /// dimension.
  Var batch_vector(const char* what, const Var& value, int dim, const char* cure) const {
    check_split_along_batch(name, what, value, dim, cure);
    Array vector = value.array();
    vector.strides = dim >= 0 ? vector.strides[dim] : 0;
    vector.shape = dim >= 0 ? vector.shape[dim] : 1;
    return Var(std::move(vector), kept_sharding(value).moved_to(0));
  }

  /// Checks that all arguments have the same batch. Returns the sharding that a result has if its
  /// batch is dimension 0.
  Sharding batch_sharding(const Var& x, int batch_dim, const CellState& initial,
                          const Var& lengths) const {
    std::vector<Var> vectors{batch_vector("the input", x, batch_dim, batch_first_cure)};
    const Shape batch = vectors.front().shape();
    Shape expected = state_shape(batch[0]);
    if (batch_dim < 0) expected.erase(1);
    for (const Var& state : {initial.h, initial.c}) {
      if (!state.defined()) continue;
      check_same_device(name, {{"input", x}, {"the state", state}});
      if (state.dims() == expected.dims()) {
        vectors.push_back(batch_vector("the state", state, batch_dim < 0 ? -1 : 1,
                                       "pass it to the wrapper as along(1, state)"));
      }
      if (state.shape() == expected) continue;
      fail<ShapeError>(name, ": the state has shape ", state.shape(), "; it must be ", expected,
                       ", with layers times directions first, even under batch_first");
    }
    if (lengths.defined()) {
      if (lengths.shape() != batch) {
        fail<ShapeError>(name, ": lengths has shape ", lengths.shape(), " for an input of shape ",
                         x.shape(), "; give one length for each of the ", batch[0], " sequences");
      }
      vectors.push_back(lengths);
    }
    Var vector(vectors.front().array(),
               elementwise_sharding(name, Linearity::none, batch, specs_of(vectors)));
    for (const CellWeights& w : weights) {
      vector->sharding =
          layer_sharding(name, vector, 1, false, {w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh});
    }
    return vector.sharding();
  }

  /// Returns a mask of shape [steps, batch, 1] that is true until each sequence ends. Without
  /// `lengths` the result is undefined.
  Var step_mask(const Var& sequence, const Var& lengths) const {
    if (!lengths.defined()) return {};
    const std::int64_t steps = sequence.shape()[0];
    const Var counts = arange(0, steps + 1, 1, true, DType::int64, sequence.device());
    // Gathering from 0..steps copies the lengths and checks their range on the device. A length out
    // of range becomes a fault, so the host need not wait here.
    const Array checked = empty_array(lengths.shape(), DType::int64, sequence.device());
    checked.queue().gather(checked, counts.array(), 0, transfer(lengths, sequence.device()).array(),
                           cell == &lstm_cell  ? "LSTM (lengths)"
                           : cell == &gru_cell ? "GRU (lengths)"
                                               : "RNN (lengths)");
    return lt(reshape(narrow(counts, 0, 0, steps), {steps, 1, 1}), unsqueeze(Var(checked), 1));
  }

  RecurrentResult run_layers(Var x, const CellState& initial, const Var& is_live,
                             const Sharding& sharding) const {
    // The padding may hold anything, even NaN, which would reach the weights' gradients.
    if (is_live.defined()) x = where(is_live, x, 0);
    std::vector<Var> last_h;
    std::vector<Var> last_c;
    for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
      if (layer > 0)
        x = dropout(with_sharding(std::move(x), sharding), options.dropout, is_training);
      std::vector<Var> outputs;
      for (int direction = 0; direction < (options.bidirectional ? 2 : 1); ++direction) {
        const std::int64_t index = std::ssize(last_h);
        CellState state{select(initial.h, 0, index),
                        initial.c.defined() ? select(initial.c, 0, index) : Var()};
        outputs.push_back(unrolled(cell, weights[index], x, is_live, direction == 1, state));
        last_h.push_back(state.h);
        last_c.push_back(state.c);
      }
      x = outputs.size() == 1 ? outputs.front() : cat(outputs, 2);
    }
    return {x, {stack(last_h, 0), initial.c.defined() ? stack(last_c, 0) : Var()}};
  }
};

LOCKSTEP_INLINE RecurrentResult run_recurrent(Cell cell, const nn::RecurrentOptions& options,
                                              bool is_training,
                                              const std::vector<CellWeights>& weights, const Var& x,
                                              const CellState& initial, const Var& lengths) {
  const char* name = cell == &lstm_cell ? "LSTM" : cell == &gru_cell ? "GRU" : "RNN";
  const RecurrentStack stack{name, cell, options, is_training, weights};
  return stack.run(x, initial, lengths);
}

}  // namespace lockstep::detail
