#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <utility>

#include "lockstep/ops/operands.hpp"
#include "lockstep/sharding/rules.hpp"
#include "lockstep/tensor/checks.hpp"

// The forward half of every elementwise operation: checks, broadcasting, layout, tag and kernel.
namespace lockstep::detail {

/// How many dimensions have a say in a view's layout.
inline int spanned_dims(const View& view) {
  int count = 0;
  for (int d = 0; d < view.dims(); ++d) count += view.shape[d] > 1 && view.strides[d] > 0 ? 1 : 0;
  return count;
}

inline Shape strides_for_result(const View& model) {
  return is_row_major(model) ? row_major_strides(model.shape) : dense_strides_like(model);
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
  return first != nullptr ? shape : operands.front().shape();  // Which throws.
}

struct Mapping {
  int function;  ///< A place in `math::Functions`.
  bool gives_bool;
  Linearity linearity;
  bool overwrites_first = false;  ///< The result takes the memory of the first operand.
};

/// `tensors[i]` is undefined where the operand is `numbers[i]`. The result is laid out like the
/// first operand that is broadcast least.
inline Var run_map(const char* operation, const Mapping& mapping, Vars tensors,
                   const Scalar* numbers) {
  const Shape shape = broadcast_shape(operation, tensors);
  TensorSpec specs[3];
  std::ranges::copy(tensors, specs);
  const Sharding sharding =
      elementwise_sharding(operation, mapping.linearity, shape, {specs, tensors.size()});
  View broadcast[3];
  Operand operands[3];
  const View* model = nullptr;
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
    if (model == nullptr || spanned_dims(*view) > spanned_dims(*model)) model = view;
    device = tensors[i].device();
  }
  const DType dtype = mapping.gives_bool ? DType::boolean : model->dtype;
  Array result = mapping.overwrites_first
                     ? recycled(tensors.front())
                     : empty_array(shape, strides_for_result(*model), dtype, device);
  result.queue().map(mapping.function, result, {operands, tensors.size()});
  return Var(std::move(result), sharding);
}

template <class F>
constexpr Mapping mapping_of(Linearity linearity) {
  return {math::Functions::index_of<F>(), math::is_predicate<F>, linearity};
}

// These return a fresh tensor, for the caller to `record`.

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

/// As `mapped`, for an `x` whose values the caller is done with: unless another handle could
/// notice, the result overwrites them. `other` has the same shape.
template <class F, std::same_as<Var>... Other>
Var mapped_over(const char* operation, const Var& x, const Other&... other) {
  Mapping mapping = mapping_of<F>(Linearity::none);
  mapping.overwrites_first = x.owns_memory_alone();
  const Scalar unused[F::arity];
  return run_map(operation, mapping, {x, other...}, unused);
}

/// What a derivative keeps of a term, since it may capture no tensor.
struct CapturedTerm {
  CapturedTerm(const Term& term)
      : shape(term.tensor.defined() ? term.tensor.shape() : Shape()), number(term.number) {}

  /// The term again, given what `BackwardContext::saved` returned for it.
  Term with(Var saved) const { return saved.defined() ? Term(std::move(saved)) : Term(number); }

  Shape shape;
  Scalar number;
};

}  // namespace lockstep::detail
