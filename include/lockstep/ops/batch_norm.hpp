#pragma once

#include <memory>

#include "lockstep/autograd/undo.hpp"
#include "lockstep/ops/layer_checks.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

/// The arguments of a batch norm, apart from its input. Any of the tensors may be undefined.
struct BatchNormArguments {
  Var running_mean{};
  Var running_var{};
  Var weight{};
  Var bias{};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
  Var batches_seen{};
  Var residual{};  ///< Added to the result, before the ReLU.
  bool relu = false;
  CommScope scope = CommScope::world;  ///< The replicas that the statistics cover.
};

/// Throws unless `momentum` makes the running statistics an average.
void check_momentum(const char* operation, double momentum);

/// `flag` is the caller's name for `in.training`.
void check_batch_norm(const char* name, const char* flag, const Var& x,
                      const BatchNormArguments& in);

Var batch_norm(const Var& input, const BatchNormArguments& in);

/// Updates the running mean and variance as a batch norm would whose input had these `moments`,
/// which are equal on all replicas. Returns what a skipped step needs to undo that, or null.
std::shared_ptr<const Undo> update_running_statistics(const Array& moments,
                                                      const BatchNormArguments& in);

}  // namespace detail

/// Normalises each channel of [N, C, ...]. In training it uses the statistics of the whole batch,
/// over all replicas, and updates the running statistics, which may then be left out as `{}`. The
/// running statistics of a 16-bit input are float. The result's memory is channels-last.
///
/// All other tensors are [C]. `momentum` is the new batch's weight in the running statistics, and
/// unlike in PyTorch it must be from 0 to 1. `eps` is added to the variance. Sharding rule:
/// collective in training, and otherwise per sample. Rows along the channels are refused.
template <Floating T>
Tensor<T> batch_norm(const Tensor<T>& x, const Tensor<detail::Wide<T>>& running_mean,
                     const Tensor<detail::Wide<T>>& running_var,
                     const detail::OptionalTensor<T>& weight = {},
                     const detail::OptionalTensor<T>& bias = {}, bool training = false,
                     double momentum = 0.1, double eps = 1e-5) {
  using detail::var;
  return detail::typed<T>(detail::batch_norm(
      var(x),
      {var(running_mean), var(running_var), var(weight), var(bias), training, momentum, eps}));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/batch_norm-inl.hpp"
#endif
