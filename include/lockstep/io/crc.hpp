#pragma once

#ifdef LOCKSTEP_HAS_ZLIB
#include <zlib.h>
#endif

#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep::detail::io {

/// Returns the CRC-32 of a polynomial whose bits are given in reverse order. `before` is the CRC of
/// the bytes that precede these.
template <std::uint32_t Polynomial>
std::uint32_t crc(std::string_view bytes, std::uint32_t before = 0) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> sums{};
    for (std::uint32_t byte = 0; byte < sums.size(); ++byte) {
      std::uint32_t sum = byte;
      for (int bit = 0; bit < 8; ++bit) sum = sum >> 1U ^ (sum & 1U) * Polynomial;
      sums[byte] = sum;
    }
    return sums;
  }();
  std::uint32_t sum = ~before;
  for (const char byte : bytes) sum = sum >> 8U ^ table[static_cast<std::uint8_t>(sum ^ byte)];
  return ~sum;
}

/// Returns the CRC of zip archives and PNG files. zlib's is several times as fast as ours.
inline std::uint32_t zip_crc(std::string_view bytes, std::uint32_t before = 0) {
#ifdef LOCKSTEP_HAS_ZLIB
  if (bytes.empty()) return before;  // zlib starts again at a null pointer.
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
#else
  return crc<0xedb88320>(bytes, before);
#endif
}

}  // namespace lockstep::detail::io
