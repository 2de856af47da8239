#pragma once

#ifdef LOCKSTEP_HAS_ZLIB
#include <zlib.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "lockstep/core/error.hpp"
#include "lockstep/io/crc.hpp"
#include "lockstep/io/tensorboard/encoding.hpp"

// The least that makes a PNG file, since the umbrella header may not depend on an image library.
namespace lockstep::detail::tensorboard {

inline std::string big_endian(std::uint64_t value) {
  const std::string bytes = little_endian(static_cast<std::uint32_t>(value));
  return {bytes.rbegin(), bytes.rend()};
}

/// Returns a zlib stream. Without that library, its blocks are stored and not compressed.
inline std::string zlib_stream(const std::string& data) {
#ifdef LOCKSTEP_HAS_ZLIB
  uLongf size = compressBound(data.size());
  std::string stream(size, '\0');
  if (::compress2(reinterpret_cast<Bytef*>(stream.data()), &size,
                  reinterpret_cast<const Bytef*>(data.data()), data.size(), Z_BEST_SPEED) != Z_OK) {
    fail<OutOfMemory>("add_image: zlib is out of memory; log a smaller image");
  }
  stream.resize(size);
  return stream;
#else
  std::string stream = "\x78\x01";
  for (std::size_t at = 0; at < data.size(); at += 0xffff) {
    const auto size = static_cast<std::uint16_t>(std::min<std::size_t>(data.size() - at, 0xffff));
    stream += static_cast<char>(at + size == data.size());
    stream += little_endian(size) + little_endian<std::uint16_t>(~size) + data.substr(at, size);
  }
  std::uint32_t low = 1;  // These are the halves of Adler-32.
  std::uint32_t high = 0;
  for (const char byte : data) {
    low = (low + static_cast<unsigned char>(byte)) % 65521;
    high = (high + low) % 65521;
  }
  return stream + big_endian(high << 16U | low);
#endif
}

/// Each of the `rows` is a zero, which stands for no filter, and then a byte for each channel of
/// each pixel. There are one to four channels.
inline std::string png_file(const std::string& rows, std::int64_t height, std::int64_t width,
                            std::int64_t channels) {
  const auto chunk = [](const char* type, const std::string& data) {
    return big_endian(data.size()) + type + data + big_endian(io::zip_crc(type + data));
  };
  constexpr char colour_types[] = {0, 4, 2, 6};
  const std::string format{8, colour_types[channels - 1], 0, 0, 0};
  return "\x89PNG\r\n\x1a\n" + chunk("IHDR", big_endian(width) + big_endian(height) + format) +
         chunk("IDAT", zlib_stream(rows)) + chunk("IEND", "");
}

}  // namespace lockstep::detail::tensorboard
