#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "lockstep/optim/clip.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_INLINE void refuse_spoiled(const char* operation, const Var& parameter) {
  AccumulateGrad* leaf = parameter.leaf();
  if (leaf == nullptr) return;
  const GradientHealth& health = leaf->sink().health();
  if (health.is_spoiled) {
    fail(operation, ": the last backward failed, so the gradients are incomplete; call ",
         "zero_grad() and compute them again");
  }
  if (!health.last_abort) return;
  try {
    parameter.array().queue().throw_if_aborted(*health.last_abort);
  } catch (const DeviceError& abort) {
    fail<DeviceError>(operation, ": ", abort.what());
  }
}

LOCKSTEP_INLINE Array squared_gradient_norm(const std::vector<Var>& parameters) {
  const Array squares = empty_array(parameters.size(), DType::float64, parameters.front().device());
  std::int64_t index = 0;
  for (const Var& parameter : parameters) {
    before_read(gradient_of(parameter));
    const Array gradient = relabelled(gradient_of(parameter), parameter.numel());
    const Array place = narrowed(squares, 0, index++, 1);
    const bool is_same_device = gradient.device() == squares.device();
    const Array square = is_same_device ? place : empty_array(1, DType::float64, gradient.device());
    gradient.queue().reduce(Reduce::sum_squares, square, gradient);
    if (!is_same_device) copy_array(place, square);
  }
  const Array total = empty_array(1, DType::float64, squares.device());
  total.queue().reduce(Reduce::sum, total, squares);
  return relabelled(total, {});
}

}  // namespace detail

LOCKSTEP_INLINE GradientNorm clip_grad_norm(const ParameterList& parameters, double max_norm) {
  using detail::Array;
  namespace math = detail::math;
  detail::refuse_inside_replica("clip_grad_norm", "call it between backward() and step()");
  if (!(max_norm >= 0)) {
    detail::fail("clip_grad_norm: max_norm is ", max_norm, "; it must be 0 or more");
  }
  std::vector<detail::Var> reached;
  for (const detail::Var& parameter : parameters) {
    detail::refuse_spoiled("clip_grad_norm", parameter);
    if (detail::gradient_of(parameter).defined()) reached.push_back(parameter);
  }
  const Array norm = reached.empty() ? detail::full_array({}, 0, DType::float64, Device())
                                     : detail::squared_gradient_norm(reached);
  detail::map_into<math::Sqrt>(norm, norm);
  const Array factor = detail::empty_array_like(norm, norm.dtype);
  detail::map_into<math::Add>(factor, norm, detail::Scalar(1e-6));
  detail::map_into<math::Div>(factor, detail::Scalar(max_norm), factor);
  detail::map_into<math::Minimum>(factor, factor, detail::Scalar(1));

  // The factor is copied to every device before the first gradient is scaled, so that running out
  // of memory changes none of them.
  std::map<std::pair<Device, DType>, Array> factors;
  std::vector<Array> gradients;
  for (const detail::Var& parameter : reached) {
    for (const detail::Var& copy : detail::copies_of(parameter)) {
      const Array& gradient = gradients.emplace_back(detail::gradient_of(copy));
      Array& placed = factors[{gradient.device(), gradient.dtype}];
      if (placed.defined()) continue;
      placed = detail::empty_array({}, gradient.dtype, gradient.device());
      detail::copy_array(placed, factor);
    }
  }
  for (const Array& gradient : gradients) {
    Array expanded = factors[{gradient.device(), gradient.dtype}];
    detail::expand_view(expanded, gradient.shape);
    gradient.storage->begin_write();
    detail::map_into<math::Mul>(gradient, gradient, expanded);
  }
  return GradientNorm(detail::typed<double>(detail::Var(norm)));
}

}  // namespace lockstep
