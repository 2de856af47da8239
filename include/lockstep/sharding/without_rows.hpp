#pragma once

#include <cstdint>

#include "lockstep/sharding/tensor_spec.hpp"

namespace lockstep::detail {

/// How an operation treats the terms of a sum that is spread over the replicas.
enum class Linearity : std::uint8_t {
  none,      ///< It needs the whole sum.
  sum,       ///< It is linear in all its operands together, as a sum or a join is.
  product,   ///< It is linear in any one operand.
  quotient,  ///< It is linear in the first operand.
};

/// The rule for operands of which none is sharded. An undefined operand stands for a number.
///
/// Its task is to keep a later sum over the replicas right. A partial sum stays one only if the
/// operation is linear in it, and a term that all replicas add would be counted once for each.
Sharding sharding_without_rows(const char* operation, Linearity linearity, TensorSpecs operands);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/sharding/without_rows-inl.hpp"
#endif
