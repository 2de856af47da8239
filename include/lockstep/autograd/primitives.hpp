#pragma once

#include "lockstep/autograd/record.hpp"
#include "lockstep/sharding/rules.hpp"

// The few differentiable operations that the engine itself is built on.
namespace lockstep::detail {

/// The derivative of an operation that changes no value.
inline void pass_gradient_on(BackwardContext& backward) { backward.set(0, backward.grad()); }

/// Returns the same values, in the same memory and graph, with another sharding.
Var with_sharding(Var x, Sharding sharding);
/// Returns a copy with the given dense strides.
Var copy_with_strides(const char* operation, const Var& x, const Shape& strides);
Var clone(const Var& x);
Var contiguous(const Var& x);
Var cast(const Var& x, DType dtype);
/// Returns `x` on `device`. `copy` holds the values there if the caller has sent them itself.
Var transfer(const Var& x, Device device, const Array& copy = {});
/// Adds two tensors of equal shape, type and device.
Var add_gradients(const Var& a, const Var& b);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/autograd/primitives-inl.hpp"
#endif
