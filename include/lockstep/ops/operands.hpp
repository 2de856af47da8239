#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/tensor.hpp"

// The way from typed arguments to untyped operations, and the mistakes that must not compile.
namespace lockstep::detail {

/// A tensor, or else a number.
struct Term {
  Term(Var value) : tensor(std::move(value)) {}
  /// Throws if it is undefined, which would otherwise pass for a number.
  Term(const AnyTensor& value) : tensor(detail::var(value)) { static_cast<void>(tensor.array()); }
  Term(Scalar value) : number(value) {}
  template <Number T>
  Term(T value) : number(value) {}

  Var tensor{};
  Scalar number{};
};

template <class X>
concept TypedTensor = TensorLike<X> && requires { typename X::value_type; };

/// Two tensors, or a tensor and a number in either order.
template <class A, class B>
concept Operands =
    (TypedTensor<A> && (TypedTensor<B> || Number<B>)) || (Number<A> && TypedTensor<B>);

template <class A, class B>
using ElementOf = typename std::conditional_t<TypedTensor<A>, A, B>::value_type;

template <class T, class... Others>
constexpr void require_same() {
  static_assert((std::same_as<T, Others> && ...),
                "lockstep: the tensors' element types differ; convert one with cast<T>(x)");
}

template <class T, class... Others>
constexpr void require_real() {
  require_same<T, Others...>();
  static_assert(Floating<T>,
                "lockstep: this operation takes float, double or bfloat16; convert with "
                "cast<float>(x)");
}

template <class T>
constexpr void require_numbers() {
  static_assert(!std::same_as<T, bool>,
                "lockstep: bool tensors have no arithmetic or order; use &&, || and !, or convert "
                "with cast<float>(x)");
}

template <class T>
constexpr void require_index() {
  static_assert(std::same_as<T, std::int64_t>,
                "lockstep: labels and indices are std::int64_t; convert with "
                "cast<std::int64_t>(x)");
}

/// `X` is a tensor or a number that stands beside a tensor of `T`.
template <class T, class X>
constexpr void require_compatible_with() {
  if constexpr (Number<X>) {
    static_assert(Floating<T> || std::integral<X>,
                  "lockstep: an integer tensor cannot take a real number; use cast<float>(x)");
  } else {
    require_same<T, typename X::value_type>();
  }
}

template <class A, class B>
constexpr void require_compatible() {
  require_compatible_with<ElementOf<A, B>, std::conditional_t<TypedTensor<A>, B, A>>();
}

template <class A, class B>
constexpr void require_numeric() {
  require_compatible<A, B>();
  require_numbers<ElementOf<A, B>>();
}

/// Applies an untyped operation that is defined for reals only.
template <class T, class... Parameters, class... Arguments>
Tensor<T> on_reals(Var (*operation)(const Var&, Parameters...), const Tensor<T>& x,
                   const Arguments&... arguments) {
  require_real<T>();
  return typed<T>(operation(detail::var(x), arguments...));
}

inline Var widened(const Var& x) { return cast(x, wide(x.dtype())); }

}  // namespace lockstep::detail
