#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/stored_array.hpp"

// Lists the members of a zip archive in memory, by PKWARE's APPNOTE, with its 64-bit extension. The
// archive ends with a record that points to a directory, whose entries point to the members.
namespace lockstep::detail {

struct ZipEntry {
  std::string name;
  bool is_encrypted = false;
  std::uint64_t method = 0;
  std::uint64_t crc = 0;
  std::uint64_t packed_size = 0;
  std::uint64_t size = 0;
  /// The place of the member's own header, which its bytes follow.
  std::uint64_t offset = 0;
};

/// A part of an archive. Every read is checked against its end. It refers to the bytes and to the
/// label with which errors start.
class ZipBytes {
 public:
  ZipBytes(std::span<const std::byte> bytes, std::string_view label)
      : bytes_(bytes), label_(label) {}

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return as_text(bytes_); }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(label_, " is damaged: ", reason, "; download or copy it again");
  }

  ZipBytes part(std::uint64_t at, std::uint64_t count) const {
    if (at > bytes_.size() || count > bytes_.size() - at) {
      refuse("a size or a place in its zip directory is out of range");
    }
    return {bytes_.subspan(at, count), label_};
  }

  /// Returns everything from `at` on, which must start with `signature`.
  ZipBytes record(std::uint64_t at, std::string_view signature) const {
    if (part(at, signature.size()).text() != signature) refuse("a zip record is not in its place");
    return {bytes_.subspan(at), label_};
  }

  std::uint64_t number(std::uint64_t at, std::size_t width) const {
    return load_bits(part(at, width).bytes(), std::endian::little);
  }

 private:
  std::span<const std::byte> bytes_;
  std::string_view label_;
};

/// Returns the place of the last record. A comment of up to 65,535 bytes may follow it.
inline std::size_t find_zip_end(const ZipBytes& archive, const std::string& label) {
  constexpr std::size_t record = 22;
  const std::string_view text = archive.text();
  for (std::size_t back = record; back <= text.size() && back <= record + 65535; ++back) {
    const std::size_t at = text.size() - back;
    if (text.substr(at, 4) == "PK\5\6" && archive.number(at + 20, 2) <= back - record) return at;
  }
  if (text.starts_with("PK")) {
    fail(label, " is truncated: its zip directory is missing; download or copy it again");
  }
  if (is_gzip(archive.bytes())) fail(label, " is packed with gzip; unpack it with gunzip");
  Input(archive.bytes(), label).refuse_format("a .npz file", "it is not a zip archive");
}

/// Reads the sizes and the place that did not fit 32 bits from an entry's extra fields.
inline void read_zip64_fields(const ZipBytes& extra, ZipEntry& entry) {
  for (std::size_t at = 0; at + 4 <= extra.bytes().size(); at += 4 + extra.number(at + 2, 2)) {
    if (extra.number(at, 2) != 1) continue;
    const ZipBytes field = extra.part(at + 4, extra.number(at + 2, 2));
    std::size_t next = 0;
    for (std::uint64_t* value : {&entry.size, &entry.packed_size, &entry.offset}) {
      if (*value == UINT32_MAX) *value = field.number(8 * next++, 8);
    }
    return;
  }
}

inline std::vector<ZipEntry> read_zip_directory(std::span<const std::byte> bytes,
                                                const std::string& label) {
  const ZipBytes archive(bytes, label);
  const std::size_t end = find_zip_end(archive, label);
  if (const std::uint64_t disk = archive.number(end + 4, 2); disk != 0 && disk != UINT16_MAX) {
    fail(label, " is one part of a split zip archive; join the parts with zip -s 0");
  }
  std::uint64_t count = archive.number(end + 10, 2);
  std::uint64_t size = archive.number(end + 12, 4);
  std::uint64_t offset = archive.number(end + 16, 4);
  if (end >= 20 && archive.part(end - 20, 4).text() == "PK\6\7") {
    const ZipBytes end64 = archive.record(archive.number(end - 12, 8), "PK\6\6");
    count = end64.number(32, 8);
    size = end64.number(40, 8);
    offset = end64.number(48, 8);
  }
  const ZipBytes directory = archive.part(offset, size);
  std::vector<ZipEntry> entries;
  for (std::size_t at = 0; at < size;) {
    const ZipBytes record = directory.record(at, "PK\1\2");
    const std::size_t name = record.number(28, 2);
    const std::size_t extra = record.number(30, 2);
    entries.push_back(ZipEntry{.name = std::string(record.part(46, name).text()),
                               .is_encrypted = record.number(8, 2) % 2 == 1,
                               .method = record.number(10, 2),
                               .crc = record.number(16, 4),
                               .packed_size = record.number(20, 4),
                               .size = record.number(24, 4),
                               .offset = record.number(42, 4)});
    read_zip64_fields(record.part(46 + name, extra), entries.back());
    at += 46 + name + extra + record.number(32, 2);
  }
  if (entries.size() != count) archive.refuse("its zip directory has the wrong length");
  return entries;
}

}  // namespace lockstep::detail
