#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <type_traits>

#include "lockstep/core/bfloat16.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

enum class DType : std::uint8_t { float32, float64, bfloat16, int64, uint8, boolean };

template <class T>
concept Floating = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, bfloat16>;

/// The types that a tensor can hold.
template <class T>
concept Element = Floating<T> || std::same_as<T, std::int64_t> || std::same_as<T, std::uint8_t> ||
                  std::same_as<T, bool>;

inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr const char* names[] = {"float", "double", "bfloat16", "int64_t", "uint8_t", "bool"};
  return out << names[static_cast<int>(dtype)];
}

namespace detail {

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? DType::float32
                                  : std::same_as<T, double>       ? DType::float64
                                  : std::same_as<T, bfloat16>     ? DType::bfloat16
                                  : std::same_as<T, std::int64_t> ? DType::int64
                                  : std::same_as<T, std::uint8_t> ? DType::uint8
                                                                  : DType::boolean;

/// The type in which arithmetic on T is done, and in which its sums and statistics are kept.
template <class T>
using Wide = std::conditional_t<std::same_as<T, bfloat16>, float, T>;

constexpr DType wide(DType dtype) { return dtype == DType::bfloat16 ? DType::float32 : dtype; }

/// Whether a real type is narrower than float, so that its arithmetic, sums and master weights need
/// a wider one.
constexpr bool is_reduced_precision(DType dtype) { return wide(dtype) != dtype; }

constexpr bool is_floating(DType dtype) { return dtype <= DType::bfloat16; }

constexpr std::size_t size_of(DType dtype) {
  constexpr std::size_t sizes[] = {4, 8, 2, 8, 1, 1};
  return sizes[static_cast<int>(dtype)];
}

/// Calls `visit.template operator()<T>()`, as in `with_floating(dtype, [&]<class T>() { ... })`.
template <class Visitor>
decltype(auto) with_floating(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::float32: return visit.template operator()<float>();
    case DType::float64: return visit.template operator()<double>();
    case DType::bfloat16: return visit.template operator()<bfloat16>();
    default: fail("expected a floating type but got ", dtype, "; convert with cast<float>(x)");
  }
}

template <class Visitor>
decltype(auto) with_element(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::int64: return visit.template operator()<std::int64_t>();
    case DType::uint8: return visit.template operator()<std::uint8_t>();
    case DType::boolean: return visit.template operator()<bool>();
    default: return with_floating(dtype, visit);
  }
}

}  // namespace detail
}  // namespace lockstep
