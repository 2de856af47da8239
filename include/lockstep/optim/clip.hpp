#pragma once

#include <utility>
#include <vector>

#include "lockstep/optim/parameter_list.hpp"

namespace lockstep {
namespace detail {

/// Throws if the parameter's gradient comes from a backward that failed, or that an abort has
/// voided.
void refuse_spoiled(const char* operation, const Var& parameter);

/// Returns the sum of the squares of all the gradients, as a double on the first parameter's
/// device. There must be at least one parameter, and each must have a gradient. Under a
/// sharded optimizer it takes one all-reduce of a number.
Array squared_gradient_norm(const std::vector<Var>& parameters);

/// Returns the arrays, on all of this process's devices, that hold the parameters' summed
/// gradients. Whatever scales the gradients must scale each of these once. Under a
/// sharded optimizer they are the shards, so a device or a whole process may have none.
std::vector<Array> summed_gradients(const std::vector<Var>& parameters);

}  // namespace detail

/// The result of `clip_grad_norm`. It stays on its device, so the host waits only if it is read.
class GradientNorm {
 public:
  explicit GradientNorm(Tensor<double> value) : value_(std::move(value)) {}

  /// Waits for the device, and returns the norm.
  double item() const { return value_.item(); }
  /// Does the same.
  operator double() const { return item(); }
  /// Returns the norm on its device, without a wait.
  const Tensor<double>& tensor() const { return value_; }

 private:
  Tensor<double> value_;
};

/// Scales the gradients so that their total Euclidean norm is at most `max_norm`, and returns the
/// norm that they had. They are already summed over the replicas, so all apply the same factor.
/// Call it between `backward()` and `step()`, outside `run`. The squares are summed in double. A
/// norm of NaN makes every gradient NaN, and an infinite one multiplies them by 0, as in PyTorch.
/// ```cpp
/// ls::clip_grad_norm(net.parameters(), 1.0);
/// ```
GradientNorm clip_grad_norm(const ParameterList& parameters, double max_norm);

/// Clamps each element of the gradients to [-clip_value, clip_value], on every replica. A NaN
/// stays.
void clip_grad_value(const ParameterList& parameters, detail::Scalar clip_value);

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/clip-inl.hpp"
#endif
