#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/tensor.hpp"

// Each operation in this folder has two layers. The public template takes `Tensor<T>`, checks the
// element types at compile time with the helpers in this file, and calls a function in `detail`.
// That function works on the untyped `Var`, so it is compiled once for all types. Most are declared
// in x.hpp and defined in x-inl.hpp.
//
// A user's program may already have a function template with the name of a new operation. So the
// public template of a new one takes `Tensor<T...>`, where the pack always holds one type. That is
// less specialised than `Tensor<T>`, and overload resolution goes on choosing the user's.
//
// An untyped operation checks shapes and devices, derives its result's sharding with a rule from
// sharding/, queues a kernel, and calls `record` with its derivative. The derivative is written
// with other operations, so it can be differentiated in turn. For elementwise operations, map.hpp
// does all but the last step; `exp` in elementary-inl.hpp is a short example.
//
// An operation that is composed of others needs no kernel and no derivative. It derives its
// sharding first, runs its steps under a `Composite`, and ends with `with_sharding`, as in
// triangle.hpp. Most operations see only their replica's shard. Those in collectives.hpp, batch
// norm and the losses' reductions communicate with the other replicas.
namespace lockstep::detail {

/// An operand that is a tensor or a number. It is the number if `tensor` is undefined.
struct Term {
  Term(Var value) : tensor(std::move(value)) {}
  /// Throws if the user's tensor is undefined, because it would otherwise be taken for a number.
  Term(const AnyTensor& value) : tensor(detail::var(value)) { static_cast<void>(tensor.array()); }
  Term(Scalar value) : number(value) {}
  template <Number T>
  Term(T value) : number(value) {}

  Var tensor{};
  Scalar number{};
};

template <class X>
concept TypedTensor = TensorLike<X> && requires { typename X::value_type; };

/// Accepts two tensors, or a tensor and a number in either order.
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
                "lockstep: this operation takes float, double, bfloat16 or float16; convert with "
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

/// Checks that `X`, a tensor or a number, can be combined with a tensor of `T`.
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

/// A parameter that takes a tensor of `T`, or a number that may be combined with one. It takes them
/// by a conversion, so overload resolution prefers a user's function of the same name.
template <class T>
struct TermOf : Term {
  template <class X>
    requires TypedTensor<X> || Number<X>
  TermOf(const X& value) : Term(value) {
    require_compatible_with<T, X>();
  }
};

/// The same, in a form from which the element type is not deduced.
template <class... T>
using TensorOrNumber = const std::type_identity_t<TermOf<T...>>&;

/// Applies an untyped operation that takes floating-point tensors only.
template <class T, class... Parameters, class... Arguments>
Tensor<T> on_reals(Var (*operation)(const Var&, Parameters...), const Tensor<T>& x,
                   const Arguments&... arguments) {
  require_real<T>();
  return typed<T>(operation(detail::var(x), arguments...));
}

/// Casts to the type in which sums are computed, which for a 16-bit real is float.
inline Var widened(const Var& x) { return cast(x, wide(x.dtype())); }

}  // namespace lockstep::detail
