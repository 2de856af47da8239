#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "lockstep/data/npy.hpp"

// Reads the elements of a .npy file piece by piece, for mapped files and the members of an archive.
namespace lockstep::detail {

/// The magic string, the version, the length and the longest header that is accepted.
inline constexpr std::size_t longest_npy_head = 12 + 65535;

/// A header, and the place of the first element.
struct NpyLayout : NpyHeader {
  std::size_t offset = 0;
};

/// Reads the header in `head`, which is the start of an unpacked file of `size` bytes. Throws
/// unless exactly the elements that it describes follow.
inline NpyLayout read_npy_layout(std::span<const std::byte> head, std::uint64_t size,
                                 const std::string& label) {
  if (is_gzip(head)) fail(label, " is packed with gzip; unpack it with gunzip");
  Input input(head, label);
  const NpyHeader header = read_npy_header(input);
  const std::size_t offset = head.size() - input.take_up_to(head.size()).size();
  const std::size_t needed = stored_bytes(input, header.shape, header.type);
  if (size - offset != needed) {
    input.refuse(size - offset < needed ? "is truncated: " : "is longer than its header says: ",
                 needed, " bytes are needed for the shape ", header.shape, ", and ", size - offset,
                 " are left; download or copy it again");
  }
  return {header, offset};
}

inline void check_readable_as(DType dtype, Encoding type, const std::string& label) {
  if (is_floating(dtype) || type.kind != Encoding::real) return;
  fail(label, " holds real numbers, not ", dtype, "; read it as float or double");
}

/// Allocates a CPU array whose elements lie in the order of the file's.
inline Array empty_npy_array(const Shape& shape, bool fortran_order, DType dtype) {
  Shape order = identity_order(shape.dims());
  if (fortran_order) std::reverse(order.begin(), order.end());
  return empty_array(shape, strides_in_order(shape, order), dtype, Device());
}

/// Converts stored elements into `array`, from its element `first` in memory on.
inline void decode_elements(std::span<const std::byte> bytes, Encoding type, const Array& array,
                            std::size_t first, const std::string& label) {
  if (bytes.empty()) return;
  const Input errors({}, label);
  with_element(array.dtype, [&]<class T>() {
    T* out = array.as<T>() + first;
    if (is_stored_as<T>(type)) {
      std::memcpy(static_cast<void*>(out), bytes.data(), bytes.size());
      return;
    }
    for (std::size_t at = 0; at < bytes.size(); at += type.size) {
      *out++ = stored_element<T>(errors, load_bits(bytes.subspan(at, type.size), type.order), type);
    }
  });
}

}  // namespace lockstep::detail
