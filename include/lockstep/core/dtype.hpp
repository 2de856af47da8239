#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <type_traits>

#include "lockstep/core/bfloat16.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/float16.hpp"

namespace lockstep {

/// The element type of a tensor, as a run-time value.
///
/// Nothing depends on the order of the values. Code that maps a `DType` to something else uses a
/// switch with no default, so the compiler points at every mapping that a new value is missing
/// from.
enum class DType : std::uint8_t { float32, float64, bfloat16, int64, uint8, boolean, float16 };

/// The real types that a tensor can hold.
template <class T>
concept Floating = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, bfloat16> ||
                   std::same_as<T, float16>;

/// The types that a tensor can hold.
template <class T>
concept Element = Floating<T> || std::same_as<T, std::int64_t> || std::same_as<T, std::uint8_t> ||
                  std::same_as<T, bool>;

namespace detail {

template <Element T>
struct DTypeOf;
template <>
struct DTypeOf<float> : std::integral_constant<DType, DType::float32> {};
template <>
struct DTypeOf<double> : std::integral_constant<DType, DType::float64> {};
template <>
struct DTypeOf<bfloat16> : std::integral_constant<DType, DType::bfloat16> {};
template <>
struct DTypeOf<float16> : std::integral_constant<DType, DType::float16> {};
template <>
struct DTypeOf<std::int64_t> : std::integral_constant<DType, DType::int64> {};
template <>
struct DTypeOf<std::uint8_t> : std::integral_constant<DType, DType::uint8> {};
template <>
struct DTypeOf<bool> : std::integral_constant<DType, DType::boolean> {};

template <Element T>
inline constexpr DType dtype_of = DTypeOf<T>::value;

struct DTypeTraits {
  const char* name = "";  ///< As the C++ type is spelled.
  std::size_t size = 0;
  bool is_floating = false;
};

constexpr DTypeTraits traits_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return {"float", 4, true};
    case DType::float64: return {"double", 8, true};
    case DType::bfloat16: return {"bfloat16", 2, true};
    case DType::float16: return {"float16", 2, true};
    case DType::int64: return {"int64_t", 8, false};
    case DType::uint8: return {"uint8_t", 1, false};
    case DType::boolean: return {"bool", 1, false};
  }
  return {};
}

constexpr bool is_floating(DType dtype) { return traits_of(dtype).is_floating; }
constexpr std::size_t size_of(DType dtype) { return traits_of(dtype).size; }

/// Returns whether a type is real and narrower than float, so that its arithmetic, sums and master
/// weights need a wider type.
constexpr bool is_reduced_precision(DType dtype) {
  return is_floating(dtype) && size_of(dtype) < sizeof(float);
}

/// Returns whether a real type has fewer exponents than float, so that ordinary values, such as a
/// count, a square or a small gradient, can overflow or underflow in it.
constexpr bool has_short_range(DType dtype) { return dtype == DType::float16; }

/// The type in which arithmetic on T is done, and in which its sums and statistics are kept.
template <class T>
using Wide = std::conditional_t<(Floating<T> && sizeof(T) < sizeof(float)), float, T>;

/// The run-time form of `Wide`.
constexpr DType wide(DType dtype) { return is_reduced_precision(dtype) ? DType::float32 : dtype; }

}  // namespace detail

/// Prints the name of an element type.
inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << detail::traits_of(dtype).name;
}

namespace detail {

/// Calls `visit` with the C++ type of `dtype` as its template argument, as in
/// `with_floating(dtype, [&]<class T>() { ... })`. Throws if the type is not real.
template <class Visitor>
decltype(auto) with_floating(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::float32: return visit.template operator()<float>();
    case DType::float64: return visit.template operator()<double>();
    case DType::bfloat16: return visit.template operator()<bfloat16>();
    case DType::float16: return visit.template operator()<float16>();
    case DType::int64:
    case DType::uint8:
    case DType::boolean: break;
  }
  fail("expected a floating type but got ", dtype, "; convert with cast<float>(x)");
}

/// Like `with_floating`, for every element type.
template <class Visitor>
decltype(auto) with_element(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::int64: return visit.template operator()<std::int64_t>();
    case DType::uint8: return visit.template operator()<std::uint8_t>();
    case DType::boolean: return visit.template operator()<bool>();
    case DType::float32:
    case DType::float64:
    case DType::bfloat16:
    case DType::float16: break;
  }
  return with_floating(dtype, visit);
}

}  // namespace detail
}  // namespace lockstep
