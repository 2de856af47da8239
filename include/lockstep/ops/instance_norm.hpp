#pragma once

#include <type_traits>

#include "lockstep/ops/batch_norm.hpp"
#include "lockstep/ops/operands.hpp"

namespace lockstep {
namespace detail {

/// `in.training` says whether to use the input's own statistics. What follows `in.eps` is not read.
Var instance_norm(const Var& x, const BatchNormArguments& in);

/// Does the same for a layer, whose input has `spatial` dimensions and may have no batch.
Var instance_norm_over(const char* layer, int spatial, const Var& x, const BatchNormArguments& in);

}  // namespace detail

/// Normalises each channel of each sample of [N, C, ...] by itself, or with the running statistics
/// if `use_input_stats` is false. All other tensors are [C], and may be left out as `{}`. Running
/// statistics move toward the means over the whole batch of the samples' means and unbiased
/// variances. Those of a 16-bit input are float. The statistics of a sample are taken over the
/// dimensions after C. Sharding rule: per sample, but updating running statistics is a collective.
template <class... T>
Tensor<T...> instance_norm(
    const Tensor<T...>& x,
    const std::type_identity_t<Tensor<detail::Wide<T>...>>& running_mean = {},
    const std::type_identity_t<Tensor<detail::Wide<T>...>>& running_var = {},
    const std::type_identity_t<Tensor<T...>>& weight = {},
    const std::type_identity_t<Tensor<T...>>& bias = {}, bool use_input_stats = true,
    double momentum = 0.1, double eps = 1e-5) {
  using detail::var;
  return detail::on_reals(
      &detail::instance_norm, x,
      detail::BatchNormArguments{var(running_mean), var(running_var), var(weight), var(bias),
                                 use_input_stats, momentum, eps});
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/instance_norm-inl.hpp"
#endif
