#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/ops/reshape.hpp"
#include "lockstep/sharding/reduction.hpp"

// Repeating and summing, each of which is the other's gradient.
namespace lockstep {
namespace detail {

Array reduced_array(Reduce kind, const Array& x, ReducedDims dims, DType dtype);

/// For a `shape` that is known to fit, and a `sharding` that the caller has derived.
Var expanded(const Var& x, const Shape& shape, Sharding sharding = {});

/// Gives the result of a reduction over `dims` of `shape` those dimensions back, with size 1.
Var unreduced(const Var& result, ReducedDims dims, const Shape& shape);

/// `dtype` is that of `x` or its wide type, and int64 for integers.
Var sum_as(const char* operation, const Var& x, ReducedDims dims, DType dtype);

Var sum(const Var& x, ReducedDims dims = ReducedDims::all());
Var sum(const Var& x, const Shape& dims, bool keepdim = false);

/// The gradient of a tensor of `shape` that was broadcast. The last step of a derivative, since a
/// sum of bfloat16 is float.
Var sum_to(const Var& gradient, const Shape& shape);

/// `wanted`, with each -1 replaced by the size that `x` has there.
Shape expanded_shape(const char* operation, const Var& x, const Shape& wanted);

Var expand(const Var& x, const Shape& wanted);
Var expand_as(const Var& x, const Var& model);

template <class T>
using SumOf = std::conditional_t<Floating<T>, T, std::int64_t>;

}  // namespace detail

/// A view that repeats dimensions of size 1 and adds leading ones. A size of -1 stays as it is.
template <class T>
Tensor<T> expand(const Tensor<T>& x, const Shape& shape) {
  return detail::typed<T>(detail::expand(detail::var(x), shape));
}

/// Expands to the shape of `model`, and inside a replica takes on its rows.
template <class T>
Tensor<T> expand_as(const Tensor<T>& x, const AnyTensor& model) {
  return detail::typed<T>(detail::expand_as(detail::var(x), detail::var(model)));
}

/// Over `dims`, or over all. Integers and bools give std::int64_t.
template <class T>
Tensor<detail::SumOf<T>> sum(const Tensor<T>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::typed<detail::SumOf<T>>(detail::sum(detail::var(x), dims, keepdim));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/broadcast-inl.hpp"
#endif
