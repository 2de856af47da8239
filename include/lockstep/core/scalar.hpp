#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/core/dtype.hpp"

namespace lockstep {

/// A plain number, which an operation accepts in place of a tensor.
template <class T>
concept Number = std::is_arithmetic_v<T> || Floating<T>;

namespace detail {

/// Returns the greatest finite value of a real type.
inline double greatest_finite(DType dtype) {
  return with_floating(dtype, [&]<class T>() -> double { return std::numeric_limits<T>::max(); });
}

/// Holds a number of any type. An integer keeps all of its 64 bits, which a double would not.
class Scalar {
 public:
  Scalar() = default;

  template <Number T>
  Scalar(T value) : real_(static_cast<double>(value)), is_integer_(std::integral<T>) {
    if constexpr (std::integral<T>) integer_ = static_cast<std::int64_t>(value);
  }

  template <class T>
  T as() const {
    if constexpr (std::same_as<T, bool>) {
      return real_ != 0;
    } else if constexpr (std::integral<T>) {
      return static_cast<T>(is_integer_ ? integer_ : static_cast<std::int64_t>(real_));
    } else {
      return static_cast<T>(static_cast<Wide<T>>(real_));
    }
  }

  /// Returns the nearest finite value of `dtype` if this number is finite and beyond the range of
  /// that real type, and otherwise this number. A mask's lowest float thus stays finite in
  /// bfloat16.
  Scalar saturated(DType dtype) const {
    if (!is_floating(dtype) || !std::isfinite(real_)) return *this;
    const double limit = greatest_finite(dtype);
    return std::fabs(real_) > limit ? Scalar(std::copysign(limit, real_)) : *this;
  }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  bool is_integer_ = true;
};

}  // namespace detail
}  // namespace lockstep
