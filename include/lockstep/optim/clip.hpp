#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "lockstep/optim/parameter_list.hpp"

namespace lockstep {
namespace detail {

inline void refuse_spoiled(const char* operation, const Var& parameter) {
  AccumulateGrad* leaf = parameter.leaf();
  if (leaf == nullptr) return;
  const GradientHealth& health = health_of(*leaf);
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

/// The sum of the squares of the parameters' gradients, of which there is at least one, as a double
/// on the first one's device.
inline Array squared_gradient_norm(const std::vector<Var>& parameters) {
  const Array squares = empty_array(parameters.size(), DType::float64, parameters.front().device());
  std::int64_t index = 0;
  for (const Var& parameter : parameters) {
    if (parameter.leaf()->bucket != nullptr) parameter.leaf()->bucket->refresh();
    const Array gradient = relabelled(gradient_of(parameter), parameter.numel());
    const Array place = narrowed(squares, 0, index++, 1);
    const bool is_near = gradient.device() == squares.device();
    const Array square = is_near ? place : empty_array(1, DType::float64, gradient.device());
    gradient.queue().reduce(Reduce::sum_squares, square, gradient);
    if (!is_near) copy_array(place, square);
  }
  const Array total = empty_array(1, DType::float64, squares.device());
  total.queue().reduce(Reduce::sum, total, squares);
  return relabelled(total, {});
}

}  // namespace detail

/// A number that is still on its device. Only reading it waits.
class GradientNorm {
 public:
  explicit GradientNorm(Tensor<double> value) : value_(std::move(value)) {}

  double item() const { return value_.item(); }
  operator double() const { return item(); }
  const Tensor<double>& tensor() const { return value_; }

 private:
  Tensor<double> value_;
};

/// Scales the gradients so that their joint Euclidean norm is at most `max_norm`, and returns the
/// norm that they had. They are the whole batch's, so every replica applies the same factor.
LOCKSTEP_ENTRY GradientNorm clip_grad_norm(const ParameterList& parameters, double max_norm) {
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

  // Everything that can fail comes before the first write.
  std::map<std::pair<Device, DType>, Array> factors;
  std::vector<Array> gradients;
  for (const detail::Var& parameter : reached) {
    for (const detail::Var& copy : detail::copies_of(parameter)) {
      const Array& gradient = gradients.emplace_back(detail::gradient_of(copy));
      Array& near = factors[{gradient.device(), gradient.dtype}];
      if (near.defined()) continue;
      near = detail::empty_array({}, gradient.dtype, gradient.device());
      detail::copy_array(near, factor);
    }
  }
  for (const Array& gradient : gradients) {
    Array near = factors[{gradient.device(), gradient.dtype}];
    detail::expand_view(near, gradient.shape);
    gradient.storage->begin_write();
    detail::map_into<math::Mul>(gradient, gradient, near);
  }
  return GradientNorm(detail::typed<double>(detail::Var(norm)));
}

}  // namespace lockstep
