#pragma once

#include <cstddef>
#include <utility>

#include "lockstep/backend/cpu/simd.hpp"

namespace lockstep::detail::cpu {

/// Wraps a vector type of g++ and clang, whose operations compile to the instruction set of the
/// enclosing function. The struct keeps the bare vector out of function signatures, where its ABI
/// would depend on the instruction set.
template <class T, int Lanes>
struct Vector {
  // NOLINTBEGIN(modernize-use-using): an alias would drop the attributes.
  typedef T Native __attribute__((vector_size(Lanes * sizeof(T))));
  typedef T InMemory __attribute__((vector_size(Lanes * sizeof(T)), aligned(sizeof(T)), may_alias));
  // NOLINTEND(modernize-use-using)

  Native lanes;

  LOCKSTEP_IN_LOOP static Vector load(const T* from) {
    return {*reinterpret_cast<const InMemory*>(from)};
  }
  LOCKSTEP_IN_LOOP void store(T* to) const { *reinterpret_cast<InMemory*>(to) = lanes; }

  LOCKSTEP_IN_LOOP Vector operator+(const Vector& other) const { return {lanes + other.lanes}; }
  LOCKSTEP_IN_LOOP Vector operator-(const Vector& other) const { return {lanes - other.lanes}; }
  LOCKSTEP_IN_LOOP Vector operator*(T factor) const { return {lanes * factor}; }
  LOCKSTEP_IN_LOOP Vector operator*(const Vector& other) const { return {lanes * other.lanes}; }
  LOCKSTEP_IN_LOOP Vector operator+(T term) const { return {lanes + term}; }
  LOCKSTEP_IN_LOOP Vector operator-(T term) const { return {lanes - term}; }
  LOCKSTEP_IN_LOOP void add_product(T factor, const Vector& other) {
    lanes += factor * other.lanes;
  }

  /// Interleaves the lanes of this vector and `other`, starting at lane `First` of each.
  template <int First, int... I>
  LOCKSTEP_IN_LOOP Vector zip(const Vector& other, std::integer_sequence<int, I...>) const {
#if defined(__CUDACC__)  // nvcc's front end cannot expand a pack in a shuffle.
    return {Native{(I % 2 == 0 ? *this : other).lanes[First + I / 2]...}};
#else
    return {__builtin_shufflevector(lanes, other.lanes, (First + I / 2 + I % 2 * Lanes)...)};
#endif
  }
};

/// Calls `step.template operator()<Vector>(i)` across `count` elements. It uses whole vectors as
/// far as they fit, and vectors of one lane for the rest.
template <class T, int Lanes, class Step>
LOCKSTEP_IN_LOOP inline void for_each_vector(Index count, const Step& step) {
  Index i = 0;
  for (; i + Lanes <= count; i += Lanes) step.template operator()<Vector<T, Lanes>>(i);
  for (; i < count; ++i) step.template operator()<Vector<T, 1>>(i);
}

}  // namespace lockstep::detail::cpu
