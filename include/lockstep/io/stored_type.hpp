#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail::io {

static_assert(std::endian::native == std::endian::little,
              "lockstep: safetensors files are little-endian, and this processor is not");

/// An element type of the safetensors format.
struct StoredType {
  std::string_view name;
  int bits;
  DType held_as;  ///< The tensor type that its values are read as.
  /// Converts `count` stored elements at `from` to `held_as` at `to`. It is null if they need no
  /// conversion. It works from the first element to the last, so `from` may be the tail of `to`.
  void (*widen)(void* to, const void* from, std::size_t count) = nullptr;
  bool is_readable = true;
};

template <class To, class From, To (*convert)(From)>
void widen_each(void* to, const void* from, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    From stored{};
    std::memcpy(&stored, static_cast<const char*>(from) + i * sizeof(From), sizeof(From));
    const To value = convert(stored);
    std::memcpy(static_cast<char*>(to) + i * sizeof(To), &value, sizeof(To));
  }
}

template <class To, class From>
To cast_value(From value) {
  return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): it is a number.
}

template <class From>
inline constexpr auto widen_integers =
    widen_each<std::int64_t, From, cast_value<std::int64_t, From>>;

template <float (*decode)(std::uint8_t)>
inline constexpr auto widen_float8 = widen_each<float, std::uint8_t, decode>;

inline float from_float16(std::uint16_t bits) { return from_bits<float16>(bits); }

/// Whether a finite value becomes an infinity in float16. It is rounded to float first, where the
/// midpoint between 65504 and 65536 has neighbours 2^-8 away.
inline bool overflows_float16(double value) {
  return std::fabs(value) >= 65520 - 0x1p-9 && std::isfinite(value);
}

/// Decodes a sign, an exponent and a mantissa. It treats no pattern as infinity or NaN, because the
/// 8-bit formats differ in those.
inline float finite_float8(unsigned bits, int mantissa_bits, int bias) {
  const unsigned one = 1U << mantissa_bits;
  const auto exponent = static_cast<int>((bits & 0x7fU) / one);
  const auto digits = static_cast<float>(bits % one + (exponent > 0 ? one : 0));
  return std::ldexp(bits < 0x80 ? digits : -digits,
                    (exponent > 0 ? exponent : 1) - bias - mantissa_bits);
}

inline float from_e5m2(std::uint8_t x) { return from_float16(static_cast<std::uint16_t>(x << 8U)); }
inline float from_e4m3(std::uint8_t x) { return x % 0x80 == 0x7f ? NAN : finite_float8(x, 3, 7); }
inline float from_e5m2fnuz(std::uint8_t x) { return x == 0x80 ? NAN : finite_float8(x, 2, 16); }
inline float from_e4m3fnuz(std::uint8_t x) { return x == 0x80 ? NAN : finite_float8(x, 3, 8); }
inline float from_e8m0(std::uint8_t x) { return x == 0xff ? NAN : std::ldexp(1.0F, x - 127); }

inline constexpr StoredType stored_types[] = {
    {"F32", 32, DType::float32},
    {"F64", 64, DType::float64},
    {"BF16", 16, DType::bfloat16},
    {"F16", 16, DType::float16},
    {"I64", 64, DType::int64},
    {"U8", 8, DType::uint8},
    {"BOOL", 8, DType::boolean, widen_each<bool, std::uint8_t, cast_value<bool, std::uint8_t>>},
    {"F8_E5M2", 8, DType::float32, widen_float8<from_e5m2>},
    {"F8_E4M3", 8, DType::float32, widen_float8<from_e4m3>},
    {"F8_E5M2FNUZ", 8, DType::float32, widen_float8<from_e5m2fnuz>},
    {"F8_E4M3FNUZ", 8, DType::float32, widen_float8<from_e4m3fnuz>},
    {"F8_E8M0", 8, DType::float32, widen_float8<from_e8m0>},
    {"I8", 8, DType::int64, widen_integers<std::int8_t>},
    {"I16", 16, DType::int64, widen_integers<std::int16_t>},
    {"I32", 32, DType::int64, widen_integers<std::int32_t>},
    {"U16", 16, DType::int64, widen_integers<std::uint16_t>},
    {"U32", 32, DType::int64, widen_integers<std::uint32_t>},
    {"U64", 64, DType::int64},
    // These types cannot be read. Their sizes are listed so that a file's other tensors can be.
    {"C64", 64, DType::float32, nullptr, false},
    {"F4", 4, DType::float32, nullptr, false},
    {"F6_E2M3", 6, DType::float32, nullptr, false},
    {"F6_E3M2", 6, DType::float32, nullptr, false},
};

/// Returns the type that the format calls `name`, or null if there is none.
inline const StoredType* stored_type(std::string_view name) {
  for (const StoredType& type : stored_types) {
    if (type.name == name) return &type;
  }
  return nullptr;
}

/// Returns the type as which a tensor of `dtype` is saved.
inline const StoredType& stored_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return *stored_type("F32");
    case DType::float64: return *stored_type("F64");
    case DType::bfloat16: return *stored_type("BF16");
    case DType::float16: return *stored_type("F16");
    case DType::int64: return *stored_type("I64");
    case DType::uint8: return *stored_type("U8");
    case DType::boolean: return *stored_type("BOOL");
  }
  __builtin_unreachable();
}

/// Whether `from` can be read as `to`. Reals convert to reals and integers to integers. Reading
/// integers as reals is refused, because quantised weights would then load without their scales.
inline bool converts(const StoredType& from, DType to) {
  return from.is_readable && is_floating(from.held_as) == is_floating(to);
}

}  // namespace lockstep::detail::io
