#pragma once

#include <limits>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/cuda/attention_plan.hpp"
#include "lockstep/backend/cuda/kernels/attention.hpp"

namespace lockstep::detail::cuda {

/// The memory that a plan works on for one call: the call's own where the lengths need no padding,
/// and otherwise padded copies. Making it queues those copies, the bias and the dropout mask.
///
/// A padded key is hidden by the bias or the causal diagonal. A padded query has a gradient of zero
/// and no weights in backward, so it adds nothing to the keys' gradients.
class AttentionMemory {
 public:
  AttentionMemory(Gpu& gpu, DeviceAllocator& allocator, const AttentionProblem& problem,
                  const AttentionCall& call)
      : device_(gpu.device()), scale_(static_cast<float>(call.in.scale)) {
    const AttentionInputs& in = call.in;
    data_[Id::query] = input(in.query, problem.query.sizes);
    data_[Id::key] = input(in.key, problem.key.sizes);
    data_[Id::value] = input(in.value, problem.value.sizes);
    if (problem.has_bias()) {
      const Array bias = temporary(problem.bias, problem.bias_type);
      first_seen_ = temporary({problem.bias[0], problem.bias[1], problem.bias[2], 1}, DType::int64);
      attention_bias({gpu, allocator}, bias, first_seen_, in);
      data_[Id::bias] = bias.data;
    }
    if (in.dropout) add_dropout(*in.dropout, in.scores_shape(), problem);
    if (call.is_forward()) {
      data_[Id::out] = output(call.out, problem.out.sizes);
      data_[Id::statistics] = output(call.statistics, problem.rows());
    } else {
      add_backward(problem, call);
    }
    data_[Id::scale] = &scale_;
    data_[Id::minus_infinity] = &minus_infinity_;
    data_[Id::kept_share] = &kept_share_;
    data_[Id::dropout_scale] = &dropout_scale_;
  }
  AttentionMemory(const AttentionMemory&) = delete;
  AttentionMemory& operator=(const AttentionMemory&) = delete;

  const AttentionData& data() const { return data_; }
  /// See `attention_bias`.
  const View& first_seen() const { return first_seen_; }

  /// Copies the results out of the padded arrays. Call it after the plan has been queued.
  void store() const {
    for (const auto& [to, from] : results_) queue_of(device_).copy(to, from);
  }

 private:
  using Id = AttentionGraph::Id;
  using Sizes = AttentionProblem::Sizes;

  /// The mask is drawn again for backward, so that only one layer's exists at a time.
  void add_dropout(Draw draw, const Shape& shape, const AttentionProblem& problem) {
    kept_share_ = static_cast<float>(draw.shift);
    dropout_scale_ = static_cast<float>(std::exchange(draw.scale, 1));
    const Array mask = empty_array(shape, problem.dtype, device_);
    mask.queue().random(mask, draw);
    data_[Id::dropout_mask] = input(mask, problem.scores());
    if (data_[Id::dropout_mask] == mask.data) temporaries_.push_back(mask);
  }

  void add_backward(const AttentionProblem& problem, const AttentionCall& call) {
    data_[Id::out] = input(call.out, problem.out.sizes);
    data_[Id::statistics] = input(call.statistics, problem.rows(), weightless_row);
    data_[Id::grad] = input(call.grad, problem.out.sizes);
    data_[Id::dquery] = output(call.dquery, problem.dquery.sizes);
    data_[Id::dkey] = output(call.dkey, problem.dkey.sizes);
    data_[Id::dvalue] = output(call.dvalue, problem.dvalue.sizes);
    data_[Id::deltas] = temporary(problem.rows(), DType::float32).data;
    if (problem.pass != AttentionPass::atomic_backward) return;
    data_[Id::dquery_sums] = temporary(problem.query.sizes, DType::float32).data;
  }

  void* input(const View& view, const Sizes& sizes, float padding = 0) {
    if (view.shape == shape_of(sizes)) return view.data;
    const Array padded = temporary(sizes, view.dtype);
    padded.queue().fill(padded, padding);
    padded.queue().copy(View{padded.data, view.dtype, view.shape, padded.strides}, view);
    return padded.data;
  }

  void* output(const View& view, const Sizes& sizes) {
    if (view.shape == shape_of(sizes)) return view.data;
    const Array padded = temporary(sizes, view.dtype);
    results_.emplace_back(view, View{padded.data, view.dtype, view.shape, padded.strides});
    return padded.data;
  }

  Array temporary(const Sizes& sizes, DType dtype) {
    return temporaries_.emplace_back(empty_array(shape_of(sizes), dtype, device_));
  }
  static Shape shape_of(const Sizes& sizes) { return {sizes[0], sizes[1], sizes[2], sizes[3]}; }

  Device device_;
  AttentionData data_{};
  std::vector<Array> temporaries_;
  std::vector<std::pair<View, View>> results_;
  View first_seen_;
  // The plan reads these on the host.
  alignas(16) float scale_;
  alignas(16) float minus_infinity_ = -std::numeric_limits<float>::infinity();
  alignas(16) float kept_share_ = 1;
  alignas(16) float dropout_scale_ = 1;
};

}  // namespace lockstep::detail::cuda
