#pragma once

#include <cstdint>

#include "lockstep/ops/comparison.hpp"
#include "lockstep/ops/map.hpp"

namespace lockstep::detail {

/// Casts a uint8_t or bool `term` to int64_t if `other` is a number that its type cannot hold. The
/// number would otherwise wrap around before the comparison.
inline Term comparable(const Term& term, const Term& other) {
  if (!term.tensor.defined() || other.tensor.defined() || is_floating(term.tensor.dtype())) {
    return term;
  }
  const auto number = other.number.as<std::int64_t>();
  const std::int64_t greatest = term.tensor.dtype() == DType::boolean ? 1 : UINT8_MAX;
  return number < 0 || number > greatest ? Term(cast(term.tensor, DType::int64)) : term;
}

template <class F>
Var compare(const char* operation, const Term& a, const Term& b) {
  return mapped<F>(operation, comparable(a, b), comparable(b, a));
}

LOCKSTEP_INLINE Var eq(const Term& a, const Term& b) { return compare<math::Equal>("eq", a, b); }
LOCKSTEP_INLINE Var ne(const Term& a, const Term& b) { return compare<math::NotEqual>("ne", a, b); }
LOCKSTEP_INLINE Var lt(const Term& a, const Term& b) { return compare<math::Less>("lt", a, b); }
LOCKSTEP_INLINE Var le(const Term& a, const Term& b) {
  return compare<math::LessEqual>("le", a, b);
}
LOCKSTEP_INLINE Var gt(const Term& a, const Term& b) { return compare<math::Less>("gt", b, a); }
LOCKSTEP_INLINE Var ge(const Term& a, const Term& b) {
  return compare<math::LessEqual>("ge", b, a);
}

LOCKSTEP_INLINE Var logical_and(const Term& a, const Term& b) {
  return mapped<math::Minimum>("logical_and", a, b);
}

LOCKSTEP_INLINE Var logical_or(const Term& a, const Term& b) {
  return mapped<math::Maximum>("logical_or", a, b);
}

LOCKSTEP_INLINE Var logical_not(const Var& x) {
  return mapped<math::Equal>("logical_not", x, false);
}

}  // namespace lockstep::detail
