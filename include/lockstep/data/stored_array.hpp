#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>

#include "lockstep/data/input.hpp"
#include "lockstep/io/stored_type.hpp"
#include "lockstep/tensor/creation.hpp"

// Decodes the elements that follow the header of an IDX or .npy file.
namespace lockstep::detail {

/// How a file holds one element.
struct Encoding {
  /// The values are NumPy's type letters. `natural` is an unsigned integer.
  enum Kind : char { boolean = 'b', natural = 'u', integer = 'i', real = 'f' };

  Kind kind = natural;
  std::size_t size = 1;  ///< 1, 2, 4 or 8 bytes.
  std::endian order = std::endian::little;
};

/// Returns up to 8 bytes as an unsigned number, read in the given byte order.
inline std::uint64_t load_bits(std::span<const std::byte> bytes, std::endian order) {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::byte next = bytes[order == std::endian::big ? i : bytes.size() - 1 - i];
    bits = (bits << 8U) | std::to_integer<std::uint64_t>(next);
  }
  return bits;
}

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
T stored_element(const Input& input, std::uint64_t bits, Encoding type) {
  if (type.kind == Encoding::boolean) bits = bits != 0 ? 1 : 0;
  const std::int64_t whole = type.kind == Encoding::integer ? sign_extended(bits, type.size) : 0;
  if constexpr (Floating<T>) {
    if constexpr (std::same_as<T, float16>) {
      const double number = whole < 0 ? static_cast<double>(whole) : static_cast<double>(bits);
      const double value = type.kind == Encoding::real ? stored_real(bits, type.size) : number;
      if (io::overflows_float16(value)) {
        input.refuse("holds the value ", value, ", which float16 cannot; read it as float");
      }
    }
    if (type.kind == Encoding::real) return static_cast<Wide<T>>(stored_real(bits, type.size));
    return whole < 0 ? static_cast<Wide<T>>(whole) : static_cast<Wide<T>>(bits);
  } else {
    if (std::signed_integral<T> && whole < 0) return static_cast<T>(whole);
    if (whole < 0 || bits > static_cast<std::uint64_t>(std::numeric_limits<T>::max())) {
      input.refuse("holds the value ", whole < 0 ? concat(whole) : concat(bits), ", which ",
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

inline std::size_t stored_bytes(const Input& input, const Shape& shape, Encoding type) {
  try {
    return static_cast<std::size_t>(checked_numel("shape", shape)) * type.size;
  } catch (const ShapeError&) {
    input.refuse("has a damaged header: no array has the shape ", shape);
  }
}

/// Reads the rest of `input` into a CPU array. The array is allocated only after its bytes are
/// known to be in the file, so a header that claims a huge shape costs no memory.
template <class T>
Array read_stored_array(Input& input, const Shape& shape, Encoding type) {
  if (!Floating<T> && type.kind == Encoding::real) {
    input.refuse("holds real numbers, not ", dtype_of<T>, "; read it as float or double");
  }
  const std::span<const std::byte> bytes =
      input.take(stored_bytes(input, shape, type), concat("the shape ", shape));
  Array array = empty_array(shape, dtype_of<T>, Device());
  if (!is_stored_as<T>(type)) {
    T* out = array.as<T>();
    for (std::size_t at = 0; at < bytes.size(); at += type.size) {
      *out++ = stored_element<T>(input, load_bits(bytes.subspan(at, type.size), type.order), type);
    }
  } else if (!bytes.empty()) {
    std::memcpy(array.data, bytes.data(), bytes.size());
  }
  input.expect_end();
  return array;
}

}  // namespace lockstep::detail
