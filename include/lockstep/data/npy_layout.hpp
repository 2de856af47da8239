#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "lockstep/data/npy.hpp"

// Finds the elements of a .npy file that is read piece by piece: one that is mapped, or a member of
// an archive.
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

}  // namespace lockstep::detail
