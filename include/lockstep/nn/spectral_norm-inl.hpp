#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/nn/spectral_norm.hpp"
#include "lockstep/ops/choice.hpp"
#include "lockstep/ops/elementary.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/reshape.hpp"

namespace lockstep::detail {

inline constexpr const char* spectral_norm_name = "spectral_norm";

inline Var unit_vector(const Var& x, double eps) {
  return div(x, maximum(sqrt(sum(square(x))), eps));
}

/// Returns the weight as a matrix with one row for each output.
inline Var matrix_of_outputs(const Var& weight, const nn::SpectralNormOptions& options) {
  const int dim = checked_dim(spectral_norm_name, options.dim.value_or(0), weight.dims());
  Shape order = identity_order(weight.dims());
  order.erase(dim);
  order.insert(0, dim);
  const Var turned = dim == 0 ? weight : permute(weight, order);
  return reshaped(spectral_norm_name, turned,
                  {turned.shape()[0], turned.shape().product(1, turned.dims())});
}

inline void iterate_power_method(const Var& matrix, SingularVectors& vectors, std::int64_t count,
                                 const nn::SpectralNormOptions& options) {
  for (std::int64_t half = 0; half < 2 * count; ++half) {
    if ((half % 2 == 0) == options.parametrizations) {
      vectors.u = unit_vector(matmul(matrix, vectors.v), options.eps);
    } else {
      vectors.v = unit_vector(matmul(vectors.u, matrix), options.eps);
    }
  }
}

LOCKSTEP_INLINE SingularVectors initial_singular_vectors(const Var& weight,
                                                         const nn::SpectralNormOptions& options) {
  check_layer_size(spectral_norm_name, "n_power_iterations", options.n_power_iterations, 1);
  const Var matrix = matrix_of_outputs(widened(detach(weight)), options);
  // The spectral norm of a vector is its length, and PyTorch's newer form keeps no estimate of it.
  if (options.parametrizations && weight.dims() == 1) return {};
  const auto direction = [&](std::int64_t size) {
    const Var normal = initial_values(spectral_norm_name, unit_normal, size, matrix.dtype());
    return unit_vector(transfer(normal, weight.device()), options.eps);
  };
  SingularVectors vectors{direction(matrix.shape()[0]), direction(matrix.shape()[1])};
  if (options.parametrizations && !skips_init()) iterate_power_method(matrix, vectors, 15, options);
  return {cast(vectors.u, weight.dtype()), cast(vectors.v, weight.dtype())};
}

LOCKSTEP_INLINE void check_spectral_norm_input(const Var& input) {
  if (kept_sharding(input).kind != Sharding::sample) return;
  fail(spectral_norm_name, ": the input, of shape ", input.shape(),
       ", is one sample's, but each call in training improves the estimate, ",
       "which would then depend on how the batch is split; stack the samples and call the layer "
       "once");
}

LOCKSTEP_INLINE Var divided_by_spectral_norm(const Var& weight, const SingularVectors& buffers,
                                             const nn::SpectralNormOptions& options,
                                             bool iterates) {
  const Sharding sharding = kept_sharding(weight);
  // The replicas meet on the host, so that one which skips this call is an error.
  if (iterates && tracks_sharding() && sharded_replica()->has_peers())
    all_gather_numbers(spectral_norm_name, 0);
  const Composite composite(spectral_norm_name);
  const Var values = widened(weight);
  if (!buffers.u.defined())
    return with_sharding(cast(unit_vector(values, options.eps), weight.dtype()), sharding);
  const Var matrix = matrix_of_outputs(values, options);
  // The graph keeps copies, since another call may change the buffers before backward runs.
  SingularVectors vectors{widened(clone(buffers.u)), widened(clone(buffers.v))};
  if (iterates) {
    iterate_power_method(detach(matrix), vectors, options.n_power_iterations, options);
    copy_in_place(spectral_norm_name, buffers.u, vectors.u);
    copy_in_place(spectral_norm_name, buffers.v, vectors.v);
  }
  const Var sigma = sum(mul(vectors.u, matmul(matrix, vectors.v)));
  return with_sharding(cast(mul(values, div(1, sigma)), weight.dtype()), sharding);
}

}  // namespace lockstep::detail
