#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/hash.hpp"
#include "lockstep/data/mapped_array.hpp"
#include "lockstep/data/mapped_file.hpp"
#include "lockstep/data/npy_layout.hpp"

namespace lockstep::detail {

/// Throws if a file that should start with tokens starts as a known format does. Any two bytes can
/// be a token, so only longer signatures count.
inline void refuse_headed_tokens(std::span<const std::byte> bytes, const std::string& label) {
  const std::string_view text = as_text(bytes);
  if (text.starts_with("\x93NUMPY")) fail(label, " is a NumPy file; use map_npy<std::int64_t>");
  if (text.starts_with("\x1f\x8b\x08") && text.size() > 3 && (text[3] == 0 || text[3] == 8)) {
    fail(label, " is packed with gzip; unpack it with gunzip");
  }
  if (text.empty() || text.starts_with("PK\3\4") || text.starts_with("version https://git-lfs")) {
    fail(label, " is not a file of tokens: ", familiar_mistake(text.substr(0, 64)));
  }
  const std::uint64_t magic = text.size() >= 4 ? load_bits(bytes.first(4), std::endian::little) : 0;
  if (magic == 20240520 || magic == 20240801) {
    fail(label, " starts with the header of llm.c; skip it with {.offset = 1024}");
  }
}

struct MappedRows::File {
  File(const char* operation, const Path& path, DType type)
      : mapping(operation, path.str()), dtype(type) {
    mapping.expect_random_reads();
  }

  std::span<const std::byte> elements() const { return mapping.bytes().subspan(layout.offset); }

  void set_fingerprint() {
    constexpr std::size_t stretches = 16;
    for (const std::int64_t size : layout.shape) fingerprint = hash_combine(fingerprint, size);
    const std::size_t length = std::min<std::size_t>(elements().size(), 256);
    const std::size_t gap = (elements().size() - length) / (stretches - 1);
    for (std::size_t i = 0; i < stretches; ++i) {
      for (const std::byte next : elements().subspan(i * gap, length)) {
        fingerprint = hash_combine(fingerprint, std::to_integer<std::uint64_t>(next));
      }
    }
  }

  MappedFile mapping;
  DType dtype;
  NpyLayout layout;
  std::uint64_t fingerprint = 0;
};

LOCKSTEP_INLINE MappedRows::MappedRows(const Path& path, DType dtype) {
  auto file = std::make_shared<File>("map_npy", path, dtype);
  const std::string& label = file->mapping.label();
  file->layout = read_npy_layout(file->mapping.bytes(), file->mapping.bytes().size(), label);
  check_readable_as(dtype, file->layout.type, label);
  if (file->layout.shape.empty()) fail(label, " holds a scalar, which has no rows; use read_npy");
  file->set_fingerprint();
  file_ = std::move(file);
}

LOCKSTEP_INLINE MappedRows::MappedRows(const Path& path, std::size_t width, bool is_signed,
                                       std::int64_t offset) {
  auto file = std::make_shared<File>("map_tokens", path, DType::int64);
  const std::string& label = file->mapping.label();
  const std::int64_t size = std::ssize(file->mapping.bytes());
  if (offset == 0) refuse_headed_tokens(file->mapping.bytes(), label);
  if (offset < 0 || offset > size) {
    fail(label, " has ", size, " bytes, and the offset is ", offset, "; give one inside the file");
  }
  const auto bytes = static_cast<std::size_t>(size - offset);
  if (bytes % width != 0) {
    fail(label, " has ", bytes, " bytes of tokens, which is no multiple of ", width, "; name the ",
         "type that was written, skip a header with .offset, or copy the file again");
  }
  file->layout.type = Encoding{is_signed ? Encoding::integer : Encoding::natural, width};
  file->layout.shape.push_back(static_cast<std::int64_t>(bytes / width));
  file->layout.offset = static_cast<std::size_t>(offset);
  file->set_fingerprint();
  file_ = std::move(file);
}

LOCKSTEP_INLINE const Shape& MappedRows::shape() const { return file_->layout.shape; }
LOCKSTEP_INLINE std::uint64_t MappedRows::fingerprint() const { return file_->fingerprint; }

LOCKSTEP_INLINE Array MappedRows::read(std::int64_t first, std::int64_t count) const {
  const NpyLayout& layout = file_->layout;
  const std::string& label = file_->mapping.label();
  const std::int64_t rows = layout.shape.front();
  if (first < 0 || count < 0 || count > rows - first) {
    fail(label, " has ", rows, " rows; a read of ", count, " from row ", first,
         " on is out of range");
  }
  Shape wanted = layout.shape;
  wanted[0] = count;
  const Array array = empty_stored_array(wanted, layout.fortran_order, file_->dtype);
  if (array.numel() == 0) return as_row_major(array);
  // In C order the rows are one run of elements. In Fortran order there is a run for each column.
  const std::int64_t columns = array.numel() / count;
  const std::int64_t runs = layout.fortran_order ? columns : 1;
  const std::size_t row_bytes = columns / runs * layout.type.size;
  for (std::int64_t run = 0; run < runs; ++run) {
    const auto part =
        file_->elements().subspan((run * rows + first) * row_bytes, count * row_bytes);
    file_->mapping.fetch(part);
    decode_elements(part, layout.type, array, run * count, label);
  }
  return as_row_major(array);
}

LOCKSTEP_INLINE Array MappedRows::row(std::int64_t index) const {
  Shape without_rows = shape();
  without_rows.erase(0);
  return relabelled(read(index, 1), without_rows);
}

}  // namespace lockstep::detail
