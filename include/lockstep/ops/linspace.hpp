#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

namespace lockstep {
namespace detail {

Var linspace(double start, double end, std::int64_t steps, DType dtype, Device device);

}  // namespace detail

/// Returns `steps` evenly spaced values from `start` to `end`, both included. For an integer type
/// the ends, and then the values, are rounded toward 0. Sharding rule: constant.
template <class T = float>
Tensor<T> linspace(detail::Scalar start, detail::Scalar end, std::int64_t steps,
                   Device device = detail::default_device()) {
  detail::require_numbers<T>();
  return detail::typed<T>(
      detail::linspace(start.as<double>(), end.as<double>(), steps, detail::dtype_of<T>, device));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/linspace-inl.hpp"
#endif
