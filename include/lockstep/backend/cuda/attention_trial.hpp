#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "lockstep/backend/cuda/attention_problem.hpp"
#include "lockstep/backend/cuda/kernels/attention.hpp"
#include "lockstep/backend/tiled_attention.hpp"

namespace lockstep::detail::cuda {

/// A call with the shapes and strides of another, on which a new plan is checked against the tiled
/// form. Its numbers are fixed random ones, and take nothing from the program's generator. The
/// caller's own would not do: a first gradient is often zero, which any plan gets right, and the
/// verdict must be the same on every replica and in every run.
class AttentionTrial {
 public:
  AttentionTrial(Device device, const AttentionCall& model) : device_(device), call_(model) {
    AttentionInputs& in = call_.in;
    for (View* input : {&in.query, &in.key, &in.value}) *input = random_like(*input);
    // With scores of this size a few keys outweigh the others, so long rows do not average to zero.
    in.scale = 2 / std::sqrt(static_cast<double>(in.query.shape[3]));
    if (in.mask) in.mask = mask_like(*in.mask);
    if (in.dropout) {
      in.dropout = Draw{.distribution = Distribution::bernoulli, .shift = 0.75, .scale = 1 / 0.75};
    }
    for (View* result : {&call_.out, &call_.statistics}) *result = unwritten_like(*result);
    if (model.is_forward()) return;
    call_.grad = random_like(model.grad);
    for (View* result : {&call_.dquery, &call_.dkey, &call_.dvalue}) {
      *result = unwritten_like(*result);
    }
  }

  const AttentionCall& call() const { return call_; }

  /// Runs the tiled form, and sets `differs` unless the call's results agree with it.
  void compare(Gpu& gpu, DeviceAllocator& allocator, int* differs) {
    const TiledAttention tiled(device_, call_.in);
    if (call_.is_forward()) {
      const View out = unwritten_like(call_.out);
      tiled.forward(out);
      return compare_rows({gpu, allocator}, call_.out, out, differs);
    }
    const View dquery = unwritten_like(call_.dquery);
    const View dkey = unwritten_like(call_.dkey);
    const View dvalue = unwritten_like(call_.dvalue);
    tiled.backward(AttentionGradients{dquery, dkey, dvalue}, call_.grad, call_.out);
    compare_rows({gpu, allocator}, call_.dquery, dquery, differs);
    compare_rows({gpu, allocator}, call_.dkey, dkey, differs);
    compare_rows({gpu, allocator}, call_.dvalue, dvalue, differs);
  }

 private:
  /// Points `view` to new memory, and returns all of that memory.
  Array allocate_for(View& view) {
    const auto count = static_cast<Index>(extent_bytes(view) / size_of(view.dtype));
    view.data = arrays_.emplace_back(empty_array(count, view.dtype, device_)).data;
    return arrays_.back();
  }

  View unwritten_like(View view) {
    queue_of(device_).fill(allocate_for(view), std::numeric_limits<double>::quiet_NaN());
    return view;
  }

  View random_like(View view) {
    const Draw draw{.distribution = Distribution::normal, .count = draws_++};
    queue_of(device_).random(allocate_for(view), draw);
    return view;
  }

  /// Returns a random mask that is broadcast as `mask` is. It hides the first keys, as padding on
  /// the left does. If it has a row for each query, it also hides all keys from one query.
  View mask_like(View mask) {
    for (int d = 0; d < 4; ++d) mask.shape[d] = mask.strides[d] != 0 ? mask.shape[d] : 1;
    mask.strides = row_major_strides(mask.shape);
    const bool is_bool = mask.dtype == DType::boolean;
    const Array terms = empty_array(mask.shape, DType::float32, device_);
    const Draw draw{.distribution = is_bool ? Distribution::bernoulli : Distribution::normal,
                    .shift = is_bool ? 0.75 : 0,
                    .count = draws_++};
    terms.queue().random(terms, draw);
    const double hidden = is_bool ? 0 : -std::numeric_limits<double>::infinity();
    const Index keys = std::min(call_.in.queries(), mask.shape[3]) / 2;
    terms.queue().fill(narrowed(terms, 3, 0, keys), hidden);
    if (mask.shape[2] > 1) terms.queue().fill(narrowed(terms, 2, mask.shape[2] - 2, 1), hidden);
    allocate_for(mask);
    terms.queue().copy(mask, terms);
    return mask;
  }

  Device device_;
  AttentionCall call_;
  std::vector<Array> arrays_;
  std::uint64_t draws_ = 0;
};

}  // namespace lockstep::detail::cuda
