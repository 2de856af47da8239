#pragma once

#include <limits>

#include "lockstep/core/dtype.hpp"

// Members of `std::numeric_limits`, for a type that is known only at run time.
namespace lockstep::detail {

/// Returns the least positive value of a real type that is not subnormal.
inline double least_normal(DType dtype) {
  return with_floating(dtype, [&]<class T>() -> double { return std::numeric_limits<T>::min(); });
}

/// Returns the gap between 1 and the next number of a type, or 0 for a type that does not round.
inline double epsilon_of(DType dtype) {
  if (!is_floating(dtype)) return 0;
  return with_floating(dtype,
                       [&]<class T>() -> double { return std::numeric_limits<T>::epsilon(); });
}

}  // namespace lockstep::detail
