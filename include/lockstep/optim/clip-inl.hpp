#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/tensor_table.hpp"
#include "lockstep/distributed/scattered_gradients.hpp"
#include "lockstep/optim/clip.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_INLINE void refuse_spoiled(const char* operation, const Var& parameter) {
  AccumulateGrad* leaf = parameter.leaf();
  if (leaf == nullptr) return;
  const GradientHealth& health = leaf->sink().health();
  if (health.is_spoiled) {
    fail(operation,
         ": the last backward failed, or the clipping of their shards did, so the gradients are "
         "incomplete; call zero_grad() and compute them again");
  }
  if (!health.last_abort) return;
  try {
    parameter.array().queue().throw_if_aborted(*health.last_abort);
  } catch (const DeviceError& abort) {
    fail<DeviceError>(operation, ": ", abort.what());
  }
}

/// Adds the squares of the whole gradients to `squares`, the result of `scattered_squares`.
inline Array total_square(const std::vector<Var>& parameters, std::vector<Array> squares) {
  std::vector<Array> gradients;
  for (const Var& parameter : parameters) {
    if (!has_scattered_gradient(parameter))
      before_read(gradients.emplace_back(gradient_of(parameter)));
  }
  for (const TensorTable& table : tables_by_device(gradients)) {
    const Array& square = squares.emplace_back(empty_array({}, DType::float64, table.device()));
    square.queue().sum_squares(square, table.list());
  }
  const Device device = parameters.front().device();
  Array total =
      squares.front().device() == device ? squares.front() : transferred(squares.front(), device);
  for (std::size_t i = 1; i < squares.size(); ++i) {
    map_into<math::Add>(total, total, transferred(squares[i], device));
  }
  return total;
}

LOCKSTEP_INLINE Array squared_gradient_norm(const std::vector<Var>& parameters) {
  return total_square(parameters, scattered_squares(parameters, "the gradients' norm"));
}

/// Does what `summed_gradients` does, once the processes have agreed.
inline std::vector<Array> held_sums(const std::vector<Var>& parameters) {
  std::vector<Array> gradients;
  for (const Var& parameter : parameters) {
    const std::vector<Var> copies = copies_of(parameter);
    const bool is_scattered = has_scattered_gradient(parameter);
    for (int rank = 0; rank < std::ssize(copies); ++rank) {
      Array sum = is_scattered ? owned_gradient(parameter, rank) : gradient_of(copies[rank]);
      if (!is_scattered || sum.numel() > 0) gradients.push_back(std::move(sum));
    }
  }
  return gradients;
}

LOCKSTEP_INLINE std::vector<Array> summed_gradients(const std::vector<Var>& parameters) {
  agree_or_gather(parameters, "a scaling of the gradients");
  return held_sums(parameters);
}

/// Returns the norm from before the clipping. `squares` is as for `total_square`.
inline Array clip_to_norm(const std::vector<Var>& reached, std::vector<Array> squares,
                          double max_norm) {
  const Array norm = reached.empty() ? full_array({}, 0, DType::float64, Device())
                                     : total_square(reached, std::move(squares));
  map_into<math::Sqrt>(norm, norm);

  const std::vector<Array> gradients = held_sums(reached);
  // Every device gets its table and a copy of the one norm before the first gradient is scaled, so
  // that running out of memory changes none of them.
  const std::vector<TensorTable> tables = tables_by_device(gradients);
  std::vector<Array> norms;
  norms.reserve(tables.size());
  for (const TensorTable& table : tables) {
    norms.push_back(table.device() == norm.device() ? norm : transferred(norm, table.device()));
  }
  for (const Array& gradient : gradients) gradient.storage->begin_write();
  for (std::size_t i = 0; i < tables.size(); ++i) {
    norms[i].queue().clip(tables[i].list(), norms[i], max_norm);
  }
  return norm;
}

}  // namespace detail

LOCKSTEP_INLINE GradientNorm clip_grad_norm(const ParameterList& parameters, double max_norm) {
  detail::refuse_inside_replica("clip_grad_norm", "call it between backward() and step()");
  if (!(max_norm >= 0)) {
    detail::fail("clip_grad_norm: max_norm is ", max_norm, "; it must be 0 or more");
  }
  std::vector<detail::Var> reached;
  for (const detail::Var& parameter : parameters) {
    detail::refuse_spoiled("clip_grad_norm", parameter);
    if (detail::has_gradient(parameter)) reached.push_back(parameter);
  }
  // Processes that have come with the same `max_norm` add up their shards' squares. A process that
  // has come alone gets the whole gradients.
  std::vector<detail::Array> squares = detail::scattered_squares(
      reached, detail::concat("clip_grad_norm to ", detail::all_digits(max_norm)));
  try {
    const detail::Array norm = detail::clip_to_norm(reached, std::move(squares), max_norm);
    return GradientNorm(detail::typed<double>(detail::Var(norm)));
  } catch (...) {
    detail::spoil_shards(reached);
    throw;
  }
}

LOCKSTEP_INLINE void clip_grad_value(const ParameterList& parameters, detail::Scalar clip_value) {
  detail::refuse_inside_replica("clip_grad_value", "call it between backward() and step()");
  const auto bound = clip_value.as<double>();
  if (!(bound >= 0)) {
    detail::fail("clip_grad_value: clip_value is ", bound, "; it must be 0 or more");
  }
  std::vector<detail::Var> reached;
  for (const detail::Var& parameter : parameters) {
    detail::refuse_spoiled("clip_grad_value", parameter);
    if (detail::has_gradient(parameter)) reached.push_back(parameter);
  }
  detail::agree_or_gather(reached,
                          detail::concat("clip_grad_value to ", detail::all_digits(bound)));
  for (const detail::Var& parameter : reached) {
    if (!detail::has_scattered_gradient(parameter))
      detail::before_read(detail::gradient_of(parameter));
  }
  for (const detail::Array& gradient : detail::held_sums(reached)) {
    gradient.storage->begin_write();
    detail::map_into<detail::math::Clamp>(gradient, gradient, detail::Scalar(-bound), clip_value);
  }
}

}  // namespace lockstep
