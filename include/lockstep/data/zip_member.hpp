#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/gzip.hpp"
#include "lockstep/data/mapped_file.hpp"
#include "lockstep/data/zip_directory.hpp"
#include "lockstep/io/crc.hpp"

namespace lockstep::detail {

/// Reads one member of a zip archive from front to back. zlib unpacks one that is packed.
class ZipMember {
 public:
  /// `file` is the mapping that holds `bytes`, or null. Error messages start with `label`.
  ZipMember(std::span<const std::byte> bytes, const MappedFile* file, const ZipEntry& entry,
            std::string label)
      : file_(file), label_(std::move(label)), expected_crc_(entry.crc) {
    constexpr std::uint64_t stored = 0;
    constexpr std::uint64_t deflated = 8;
    // The longest match of deflate has 258 bytes, and takes at least two bits.
    constexpr std::uint64_t best_ratio = 1032;
    if (entry.is_encrypted) fail(label_, " is encrypted; zip it again without a password");
    if (entry.method != stored && entry.method != deflated) {
      fail(label_, " is packed by zip method ", entry.method, ", and only deflate can be read; ",
           "write it again with numpy.savez_compressed");
    }
    const ZipBytes archive(bytes, label_);
    fetch(archive.part(entry.offset, 30 + entry.name.size()).bytes());
    const ZipBytes header = archive.record(entry.offset, "PK\3\4");
    if (header.number(26, 2) != entry.name.size() ||
        header.part(30, entry.name.size()).text() != entry.name) {
      archive.refuse("it has another name than the zip directory gives it");
    }
    rest_ = header.part(30 + entry.name.size() + header.number(28, 2), entry.packed_size).bytes();
    if (entry.method == stored ? entry.size != rest_.size()
                               : entry.size / best_ratio > rest_.size()) {
      archive.refuse(concat("its ", rest_.size(), " bytes cannot unpack to ", entry.size));
    }
    if (entry.method == deflated) unpacker_.emplace(rest_, label_, Packing::deflate);
  }

  /// Returns the next `count` bytes, which the directory must have promised. They are valid until
  /// the next call.
  std::span<const std::byte> take(std::size_t count) {
    std::span<const std::byte> bytes;
    if (unpacker_) {
      // Deflate seldom takes more bytes than it gives, so this fetches what zlib will read.
      const std::span<const std::byte> packed = unpacker_->unread();
      fetch(packed.first(std::min(packed.size(), count + 1024)));
      buffer_.resize(count);
      if (unpacker_->read(buffer_) < count) refuse("it is shorter than the zip directory says");
      bytes = buffer_;
    } else {
      bytes = rest_.first(count);
      rest_ = rest_.subspan(count);
      fetch(bytes);
    }
    crc_ = io::zip_crc(as_text(bytes), crc_);
    return bytes;
  }

  /// Call after the last byte. Throws unless the member ends there and has the right CRC.
  void finish() {
    std::byte more{};
    if (unpacker_ && unpacker_->read({&more, 1}) > 0) {
      refuse("it is longer than the zip directory says");
    }
    if (crc_ != expected_crc_) refuse("its checksum is wrong");
  }

 private:
  void fetch(std::span<const std::byte> part) const {
    if (file_ != nullptr) file_->fetch(part);
  }
  [[noreturn]] void refuse(const char* reason) const { ZipBytes({}, label_).refuse(reason); }

  const MappedFile* file_;
  std::string label_;
  std::uint64_t expected_crc_;
  std::uint32_t crc_ = 0;
  std::span<const std::byte> rest_;
  std::optional<Unpacker> unpacker_;
  std::vector<std::byte> buffer_;
};

}  // namespace lockstep::detail
