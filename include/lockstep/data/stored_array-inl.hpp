#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <string>

#include "lockstep/data/stored_array.hpp"
#include "lockstep/io/stored_type.hpp"

namespace lockstep::detail {

inline double stored_real(std::uint64_t bits, std::size_t size) {
  if (size == 8) return std::bit_cast<double>(bits);
  if (size == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return io::from_float16(static_cast<std::uint16_t>(bits));
}

inline std::int64_t sign_extended(std::uint64_t bits, std::size_t size) {
  const std::size_t spare = 64 - 8 * size;
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

/// Converts one element's bits to `T`. Throws if `T` is an integer type that cannot hold the value.
template <class T>
T stored_element(const std::string& label, std::uint64_t bits, Encoding type) {
  if (type.kind == Encoding::boolean) bits = bits != 0 ? 1 : 0;
  const std::int64_t whole = type.kind == Encoding::integer ? sign_extended(bits, type.size) : 0;
  if constexpr (Floating<T>) {
    if constexpr (std::same_as<T, float16>) {
      const double number = whole < 0 ? static_cast<double>(whole) : static_cast<double>(bits);
      const double value = type.kind == Encoding::real ? stored_real(bits, type.size) : number;
      if (io::overflows_float16(value)) {
        fail(label, " holds the value ", value, ", which float16 cannot; read it as float");
      }
    }
    if (type.kind == Encoding::real) return static_cast<Wide<T>>(stored_real(bits, type.size));
    return whole < 0 ? static_cast<Wide<T>>(whole) : static_cast<Wide<T>>(bits);
  } else {
    if (std::signed_integral<T> && whole < 0) return static_cast<T>(whole);
    if (whole < 0 || bits > static_cast<std::uint64_t>(std::numeric_limits<T>::max())) {
      fail(label, " holds the value ", whole < 0 ? concat(whole) : concat(bits), ", which ",
           dtype_of<T>, " cannot; read it as a wider type");
    }
    return static_cast<T>(bits);
  }
}

/// Whether the file's bytes are already an array of `T`, so that they can be copied unconverted.
template <class T>
bool is_stored_as(Encoding type) {
  const bool is_ieee = std::floating_point<T> || std::same_as<T, float16>;
  const bool same_kind = (is_ieee && type.kind == Encoding::real) ||
                         (std::same_as<T, std::int64_t> && type.kind == Encoding::integer) ||
                         (std::same_as<T, std::uint8_t> && type.kind == Encoding::natural);
  return same_kind && type.size == sizeof(T) &&
         (type.size == 1 || type.order == std::endian::native);
}

LOCKSTEP_INLINE std::size_t stored_bytes(const Input& input, const Shape& shape, Encoding type) {
  try {
    return static_cast<std::size_t>(checked_numel("shape", shape)) * type.size;
  } catch (const ShapeError&) {
    input.refuse("has a damaged header: no array has the shape ", shape);
  }
}

LOCKSTEP_INLINE void check_readable_as(DType dtype, Encoding type, const std::string& label) {
  if (is_floating(dtype) || type.kind != Encoding::real) return;
  fail(label, " holds real numbers, not ", dtype, "; read it as float or double");
}

LOCKSTEP_INLINE Array empty_stored_array(const Shape& shape, bool fortran_order, DType dtype) {
  Shape order = identity_order(shape.dims());
  if (fortran_order) std::reverse(order.begin(), order.end());
  return empty_array(shape, strides_in_order(shape, order), dtype, Device());
}

LOCKSTEP_INLINE void decode_elements(std::span<const std::byte> bytes, Encoding type,
                                     const Array& array, std::size_t first,
                                     const std::string& label) {
  if (bytes.empty()) return;
  with_element(array.dtype, [&]<class T>() {
    T* out = array.as<T>() + first;
    if (is_stored_as<T>(type)) {
      std::memcpy(static_cast<void*>(out), bytes.data(), bytes.size());
      return;
    }
    for (std::size_t at = 0; at < bytes.size(); at += type.size) {
      *out++ = stored_element<T>(label, load_bits(bytes.subspan(at, type.size), type.order), type);
    }
  });
}

LOCKSTEP_INLINE Var read_stored_array(Input& input, const Shape& shape, Encoding type,
                                      bool fortran_order, DType dtype) {
  check_readable_as(dtype, type, input.label());
  const std::span<const std::byte> bytes =
      input.take(stored_bytes(input, shape, type), concat("the shape ", shape));
  const Array array = empty_stored_array(shape, fortran_order, dtype);
  decode_elements(bytes, type, array, 0, input.label());
  input.expect_end();
  return Var(as_row_major(array));
}

}  // namespace lockstep::detail
