#pragma once

#ifdef LOCKSTEP_HAS_ZLIB
#include <zlib.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

inline bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

/// A gzip file wraps deflate data in a header and a checksum. A zip archive's members are bare.
enum class Packing : std::uint8_t { gzip, deflate };

#ifdef LOCKSTEP_HAS_ZLIB

/// Unpacks data piece by piece, and verifies gzip's checksums. `packed` must outlive it.
class Gunzip {
 public:
  /// Error messages start with `label`.
  Gunzip(std::span<const std::byte> packed, std::string label, Packing packing = Packing::gzip)
      : packed_(packed), label_(std::move(label)), is_gzip_(packing == Packing::gzip) {
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(&stream_, is_gzip_ ? MAX_WBITS + gzip_wrapper : -MAX_WBITS) != Z_OK) {
      fail<OutOfMemory>(label_, " cannot be unpacked: zlib is out of memory");
    }
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&stream_); }

  /// Fills `out` unless the data ends first, and returns the bytes written.
  std::size_t read(std::span<std::byte> out) {
    std::size_t filled = 0;
    while (filled < out.size() && !ended_) filled += step(out.subspan(filled));
    return filled;
  }

  std::span<const std::byte> unread() const { return packed_; }

 private:
  const char* kind() const { return is_gzip_ ? "gzip" : "deflate"; }

  std::size_t step(std::span<std::byte> out) {
    constexpr std::size_t most = std::size_t{1} << 30U;  // zlib counts in 32 bits.
    const auto offered = static_cast<uInt>(std::min(packed_.size(), most));
    const auto room = static_cast<uInt>(std::min(out.size(), most));
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(packed_.data()));
    stream_.avail_in = offered;
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    packed_ = packed_.subspan(offered - stream_.avail_in);
    const std::size_t written = room - stream_.avail_out;
    if (status == Z_STREAM_END) {
      // Another gzip member may follow, since files joined with `cat` form one valid gzip file.
      ended_ = !is_gzip_ || !is_gzip(packed_);
      inflateReset(&stream_);
    } else if (status == Z_BUF_ERROR) {
      fail(label_, " is truncated: its ", kind(), " data ends early; download or copy it again");
    } else if (status != Z_OK) {
      fail(label_, " is damaged ", kind(), " data (",
           stream_.msg != nullptr ? stream_.msg : zError(status), "); download or copy it again");
    }
    return written;
  }

  z_stream stream_{};
  std::span<const std::byte> packed_;
  std::string label_;
  bool is_gzip_;
  bool ended_ = false;
};

using Unpacker = Gunzip;

#else

/// Stands in for `Gunzip` in a build without zlib, and throws an error that says how to get it.
struct MissingZlib {
  MissingZlib(std::span<const std::byte> /*packed*/, const std::string& label,
              Packing packing = Packing::gzip) {
    const bool gzip = packing == Packing::gzip;
    fail(label, " is packed with ", gzip ? "gzip" : "deflate",
         ", and this program was built without zlib; ",
         gzip ? "unpack it with gunzip" : "write it with numpy.savez",
         ", or install zlib1g-dev and build again (without CMake: -DLOCKSTEP_HAS_ZLIB -lz)");
  }
  std::size_t read(std::span<std::byte> /*out*/) { return 0; }
  std::span<const std::byte> unread() const { return {}; }
};

using Unpacker = MissingZlib;

#endif

}  // namespace lockstep::detail
