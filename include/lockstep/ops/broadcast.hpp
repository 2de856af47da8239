#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/ops/reshape.hpp"
#include "lockstep/sharding/reduction.hpp"

// `expand` and `sum`. They are in one file because each is the other's gradient.
namespace lockstep {
namespace detail {

Array reduced_array(Reduce kind, const Array& x, ReducedDims dims, DType dtype);

/// Expands without checks. The caller has checked `shape` and derived `sharding`.
Var expanded(const Var& x, const Shape& shape, Sharding sharding = {});

/// Makes the `result` of a reduction over `dims` broadcast against `shape`, the shape of its input.
/// Where needed, it puts the reduced dimensions back with size 1.
Var unreduced(const Var& result, ReducedDims dims, const Shape& shape);

/// Sums into `dtype`, which must be the type of `x` or its wide type, or int64 for integers.
Var sum_as(const char* operation, const Var& x, ReducedDims dims, DType dtype);

Var sum(const Var& x, ReducedDims dims = ReducedDims::all());
Var sum(const Var& x, const Shape& dims, bool keepdim = false);

/// Sums `gradient` down to `shape`, which undoes broadcasting. Use it as the last step of a
/// derivative, because a sum of 16-bit reals comes back as float.
Var sum_to(const Var& gradient, const Shape& shape);

/// Returns `wanted` with each -1 replaced by the size of `x` there. Throws if `x` cannot be
/// expanded to it.
Shape expanded_shape(const char* operation, const Var& x, const Shape& wanted);

Var expand(const Var& x, const Shape& wanted);
Var expand_as(const Var& x, const Var& other);

template <class T>
using SumOf = std::conditional_t<Floating<T>, T, std::int64_t>;

}  // namespace detail

/// Returns a view that repeats dimensions of size 1 and adds leading dimensions. A size of -1 keeps
/// the size that `x` has. Sharding rule: view. To give a shared tensor the rows, prefer
/// `expand_as`: a size that equals the shard's may do so by chance, so summing over it or returning
/// it draws a warning.
template <class T>
Tensor<T> expand(const Tensor<T>& x, const Shape& shape) {
  return detail::typed<T>(detail::expand(detail::var(x), shape));
}

/// Expands to the shape of `other`. If `other` is sharded, the result is sharded in the same way.
template <class T>
Tensor<T> expand_as(const Tensor<T>& x, const AnyTensor& other) {
  return detail::typed<T>(detail::expand_as(detail::var(x), detail::var(other)));
}

/// Sums over `dims`, or over all dimensions if none is given. Integers and bools give std::int64_t.
/// Sharding rule: sum.
template <class T>
Tensor<detail::SumOf<T>> sum(const Tensor<T>& x, const Shape& dims = {}, bool keepdim = false) {
  return detail::typed<detail::SumOf<T>>(detail::sum(detail::var(x), dims, keepdim));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/broadcast-inl.hpp"
#endif
