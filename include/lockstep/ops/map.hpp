#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>

#include "lockstep/ops/operands.hpp"
#include "lockstep/sharding/rules.hpp"
#include "lockstep/tensor/checks.hpp"

// The forward pass of every elementwise operation. It checks and broadcasts the operands, chooses
// the result's layout and sharding, and queues the kernel.
namespace lockstep::detail {

/// Counts the dimensions that determine a view's layout. One that has size 1 or is broadcast says
/// nothing about the order in memory.
inline int spanned_dims(const View& view) {
  int count = 0;
  for (int d = 0; d < view.dims(); ++d) count += view.shape[d] > 1 && view.strides[d] > 0 ? 1 : 0;
  return count;
}

/// Returns dense strides with the dimensions in the same memory order as in `prototype`.
inline Shape strides_for_result(const View& prototype) {
  return is_row_major(prototype) ? row_major_strides(prototype.shape)
                                 : dense_strides_like(prototype);
}

inline Shape broadcast_shape(const char* operation, Vars operands) {
  const Var* first = nullptr;
  Shape shape;
  for (const Var& operand : operands) {
    if (!operand.defined()) continue;
    if (first == nullptr) {
      first = &operand;
      shape = operand.shape();
      continue;
    }
    check_same_device(operation, {{"one operand", *first}, {"the other", operand}});
    if (operand.shape() != shape) {
      shape = broadcast_shapes(public_name(operation), shape, operand.shape());
    }
  }
  // If no operand is defined, `shape()` throws the usual error about an undefined tensor.
  return first != nullptr ? shape : operands.front().shape();
}

struct Mapping {
  int function;  ///< The function's index in `math::Functions`.
  bool gives_bool;
  Linearity linearity;
  bool overwrites_first = false;  ///< The result reuses the first operand's memory.
};

/// Returns `number` as an operand beside a tensor of reduced precision. One that only the wide type
/// holds, such as a mask's lowest float, becomes the nearest finite value of `dtype`. Beside
/// float16 it stays, since a count or a loss scale above 65504 is an ordinary divisor or factor.
inline Scalar narrowed_number(Scalar number, DType dtype) {
  if (has_short_range(dtype)) return number;
  const bool is_held = std::fabs(number.as<double>()) <= greatest_finite(wide(dtype));
  return is_held ? number.saturated(dtype) : number;
}

/// Operand `i` is `tensors[i]`, or `numbers[i]` if that tensor is undefined. The result gets the
/// layout of the operand with the most `spanned_dims`, and of the first one in a tie.
inline Var run_map(const char* operation, const Mapping& mapping, Vars tensors,
                   const Scalar* numbers) {
  const Shape shape = broadcast_shape(operation, tensors);
  Sharding sharding;
  if (tracks_sharding()) {
    TensorSpec specs[4];
    std::ranges::copy(tensors, specs);
    sharding = elementwise_sharding(operation, mapping.linearity, shape, {specs, tensors.size()});
    for (std::size_t i = 0; sharding.is_shared() && i < tensors.size(); ++i) {
      if (!tensors[i].defined()) add_host_value(sharding, operation, numbers[i].as<double>());
    }
  }
  if (Replay* replay = context().replay) {
    replay->on_number(mapping.function);
    for (std::size_t i = 0; i < tensors.size(); ++i) replay->on_number(numbers[i].as<double>());
  }
  View broadcast[4];
  Operand operands[4];
  const View* prototype = nullptr;
  Device device;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    operands[i] = {tensors[i].if_defined(), numbers[i]};
    const View*& view = operands[i].view;
    if (view == nullptr) continue;
    if (view->shape != shape) {
      broadcast[i] = *view;
      expand_view(broadcast[i], shape);
      view = &broadcast[i];
    }
    if (prototype == nullptr || spanned_dims(*view) > spanned_dims(*prototype)) prototype = view;
    device = tensors[i].device();
  }
  const DType dtype = mapping.gives_bool ? DType::boolean : prototype->dtype;
  if (is_reduced_precision(dtype)) {
    for (Operand& operand : operands) operand.constant = narrowed_number(operand.constant, dtype);
  }
  Array result = mapping.overwrites_first
                     ? recycled(tensors.front())
                     : empty_array(shape, strides_for_result(*prototype), dtype, device);
  result.queue().map(mapping.function, result, {operands, tensors.size()});
  // A comparison has no derivative, so no call of `record` will show it to an observer.
  if (mapping.gives_bool) return observed(operation, Var(std::move(result), sharding), tensors);
  return Var(std::move(result), sharding);
}

template <class F>
constexpr Mapping mapping_of(Linearity linearity) {
  return {math::Functions::index_of<F>(), math::is_predicate<F>, linearity};
}

// `mapped` applies `F` to each element. The result is not in the graph until the caller calls
// `record`.

template <class F>
Var mapped(const char* operation, const Var& x) {
  const Scalar unused;
  return run_map(operation, mapping_of<F>(Linearity::none), {x}, &unused);
}

template <class F>
Var mapped(const char* operation, const Term& a, const Term& b,
           Linearity linearity = Linearity::none) {
  const Scalar numbers[] = {a.number, b.number};
  return run_map(operation, mapping_of<F>(linearity), {a.tensor, b.tensor}, numbers);
}

template <class F>
Var mapped(const char* operation, const Term& a, const Term& b, const Term& c) {
  const Scalar numbers[] = {a.number, b.number, c.number};
  return run_map(operation, mapping_of<F>(Linearity::none), {a.tensor, b.tensor, c.tensor},
                 numbers);
}

template <class F>
Var mapped(const char* operation, const Var& a, const Var& b, Scalar c, Scalar d) {
  const Scalar numbers[] = {{}, {}, c, d};
  return run_map(operation, mapping_of<F>(Linearity::none), {a, b, Var(), Var()}, numbers);
}

/// Works as `mapped` does, but writes the result into the memory of `x` if nothing else refers to
/// that memory. The caller must not need the values of `x` afterwards. `other` broadcasts to the
/// shape of `x`.
template <class F, std::same_as<Var>... Other>
Var mapped_over(const char* operation, const Var& x, const Other&... other) {
  Mapping mapping = mapping_of<F>(Linearity::none);
  mapping.overwrites_first = x.owns_memory_alone();
  const Scalar unused[F::arity];
  return run_map(operation, mapping, {x, other...}, unused);
}

/// Holds a term's shape or number. A derivative captures this in place of the term, because it must
/// not capture a tensor.
struct CapturedTerm {
  CapturedTerm(const Term& term)
      : shape(term.tensor.defined() ? term.tensor.shape() : Shape()), number(term.number) {}

  /// Rebuilds the term from the value that `BackwardContext::saved` returned for it.
  Term with(Var saved) const { return saved.defined() ? Term(std::move(saved)) : Term(number); }

  Shape shape;
  Scalar number;
};

}  // namespace lockstep::detail
