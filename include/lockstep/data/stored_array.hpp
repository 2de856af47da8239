#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "lockstep/data/input.hpp"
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

/// Returns the bytes that the elements take in the file. Throws if no array has this shape.
std::size_t stored_bytes(const Input& input, const Shape& shape, Encoding type);

void check_readable_as(DType dtype, Encoding type, const std::string& label);

/// Allocates a CPU array whose elements lie in the order of the file's.
Array empty_stored_array(const Shape& shape, bool fortran_order, DType dtype);

/// Converts stored elements into `array`, from its element `first` in memory on.
void decode_elements(std::span<const std::byte> bytes, Encoding type, const Array& array,
                     std::size_t first, const std::string& label);

/// Reads the rest of `input` into a row-major CPU tensor. That is allocated only after its bytes
/// are known to be in the file, so a header that claims a huge shape costs no memory.
Var read_stored_array(Input& input, const Shape& shape, Encoding type, bool fortran_order,
                      DType dtype);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/stored_array-inl.hpp"
#endif
