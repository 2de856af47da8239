#pragma once

#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/extrema.hpp"

// Means, variances, norms and logsumexp. For 16-bit reals they are computed in float.
namespace lockstep {
namespace detail {

Var mean(const Var& x, ReducedDims dims = ReducedDims::all());
Var mean(const Var& x, const Shape& dims, bool keepdim = false);
Var variance(const char* operation, const Var& x, const Shape& list, double correction,
             bool keepdim, bool takes_root);
Var norm(const Var& x, double p, const Shape& list, bool keepdim);
Var logsumexp(const Var& x, const Shape& list, bool keepdim);

}  // namespace detail

/// Averages over `dims`, or over all dimensions if none is given. Like the other statistics, it is
/// computed in float if T is narrower. Sharding rule: reduction, and `batch_mean` sees the whole
/// batch.
template <class T>
Tensor<T> mean(const Tensor<T>& x, const Shape& dims = {}, bool keepdim = false) {
  detail::require_real<T>();
  return detail::typed<T>(detail::mean(detail::var(x), dims, keepdim));
}

/// Returns the sum of squared deviations from the mean, divided by their count minus `correction`.
/// Dimensions are as in `mean`. Sharding rule: reduction.
template <class T>
Tensor<T> var(const Tensor<T>& x, const Shape& dims = {}, double correction = 1,
              bool keepdim = false) {
  detail::require_real<T>();
  return detail::typed<T>(
      detail::variance("var", detail::var(x), dims, correction, keepdim, false));
}

/// Returns the root of `var`. PyTorch calls it `std`, which in C++ is the namespace. Sharding rule:
/// reduction.
template <class T>
Tensor<T> stddev(const Tensor<T>& x, const Shape& dims = {}, double correction = 1,
                 bool keepdim = false) {
  detail::require_real<T>();
  return detail::typed<T>(
      detail::variance("stddev", detail::var(x), dims, correction, keepdim, true));
}

/// Computes `log(sum(exp(x)))` without overflow. Dimensions are as in `mean`. Sharding rule:
/// reduction.
template <class T>
Tensor<T> logsumexp(const Tensor<T>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::on_reals(&detail::logsumexp, x, dims, keepdim);
}

/// Returns the vector norm of order `p`, which may be infinite. An order of 0 counts the elements
/// that are not zero. Dimensions are as in `mean`, and several count as one long vector.
/// Sharding rule: reduction.
template <class T>
Tensor<T> norm(const Tensor<T>& x, double p = 2, const Shape& dims = {}, bool keepdim = false) {
  return detail::on_reals(&detail::norm, x, p, dims, keepdim);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/statistics-inl.hpp"
#endif
