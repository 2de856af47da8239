#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/npy_layout.hpp"
#include "lockstep/data/npz.hpp"
#include "lockstep/data/zip_member.hpp"

namespace lockstep::data {

struct NpzFile::Archive {
  Archive(std::span<const std::byte> all, std::string name) : bytes(all), label(std::move(name)) {
    const std::vector<detail::ZipEntry> entries = detail::read_zip_directory(bytes, label);
    for (const detail::ZipEntry& entry : entries) {
      // macOS adds a file "._x.npy" of its own for each that it zips.
      const bool is_litter = entry.name.compare(entry.name.rfind('/') + 1, 2, "._") == 0;
      if (is_litter || !entry.name.ends_with(".npy")) continue;
      // As in NumPy, the last of equal names wins.
      arrays.insert_or_assign(entry.name.substr(0, entry.name.size() - 4), entry);
    }
    if (arrays.empty() && !entries.empty()) {
      detail::fail(label, " is a zip archive without .npy files, which starts with ",
                   detail::quoted_text(entries.front().name),
                   "; unzip it, or name a file of numpy.savez");
    }
  }

  /// Takes a name with or without ".npy", as NumPy does. Returns null if there is no such array.
  const detail::ZipEntry* find(const std::string& name) const {
    auto found = arrays.find(name);
    if (found == arrays.end() && name.ends_with(".npy")) {
      found = arrays.find(name.substr(0, name.size() - 4));
    }
    return found != arrays.end() ? &found->second : nullptr;
  }

  const detail::ZipEntry& at(const std::string& name) const {
    if (const detail::ZipEntry* entry = find(name)) return *entry;
    std::string held;
    for (auto next = arrays.begin(); next != arrays.end() && !held.ends_with("..."); ++next) {
      held += held.empty() ? "" : ", ";
      held += held.size() > 400 ? "..." : detail::quoted_text(next->first);
    }
    detail::fail(label, " has no array '", name, "'; it has ", held.empty() ? "none" : held);
  }

  std::string label_of(const std::string& name) const {
    return detail::concat(label, ", array '", name, "',");
  }

  detail::NpyLayout layout_of(const std::string& name) const {
    const detail::ZipEntry& entry = at(name);
    detail::ZipMember member(bytes, file.get(), entry, label_of(name));
    const auto head = member.take(std::min<std::uint64_t>(entry.size, detail::longest_npy_head));
    return detail::read_npy_layout(head, entry.size, label_of(name));
  }

  std::span<const std::byte> bytes;
  std::string label;
  /// Null if the bytes are the caller's.
  std::unique_ptr<detail::MappedFile> file;
  std::map<std::string, detail::ZipEntry> arrays;
};

LOCKSTEP_INLINE NpzFile::NpzFile(const Path& path) {
  auto file = std::make_unique<detail::MappedFile>("read_npz", path.str());
  auto archive = std::make_shared<Archive>(file->bytes(), file->label());
  archive->file = std::move(file);
  archive_ = std::move(archive);
}

LOCKSTEP_INLINE NpzFile::NpzFile(std::span<const std::byte> bytes, const std::string& label)
    : archive_(std::make_shared<const Archive>(bytes, label)) {}

LOCKSTEP_INLINE std::vector<std::string> NpzFile::keys() const {
  std::vector<std::string> names;
  names.reserve(archive_->arrays.size());
  for (const auto& array : archive_->arrays) names.push_back(array.first);
  return names;
}

LOCKSTEP_INLINE bool NpzFile::contains(const std::string& name) const {
  return archive_->find(name) != nullptr;
}

LOCKSTEP_INLINE Shape NpzFile::shape(const std::string& name) const {
  return archive_->layout_of(name).shape;
}

LOCKSTEP_INLINE detail::Array NpzFile::read(const std::string& name, DType dtype) const {
  // The header and the directory must agree on the size before memory is taken. The elements then
  // go to it piece by piece, so that no second copy of a large array is held.
  constexpr std::size_t piece = std::size_t{1} << 17U;
  const std::string label = archive_->label_of(name);
  const detail::NpyLayout layout = archive_->layout_of(name);
  detail::check_readable_as(dtype, layout.type, label);
  const detail::Array array = detail::empty_stored_array(layout.shape, layout.fortran_order, dtype);
  detail::ZipMember member(archive_->bytes, archive_->file.get(), archive_->at(name), label);
  member.take(layout.offset);
  const auto count = static_cast<std::size_t>(array.numel());
  for (std::size_t first = 0; first < count; first += piece) {
    const auto bytes = member.take(std::min(piece, count - first) * layout.type.size);
    detail::decode_elements(bytes, layout.type, array, first, label);
  }
  member.finish();
  return detail::as_row_major(array);
}

LOCKSTEP_INLINE NpzFile read_npz(const Path& path) { return NpzFile(path); }

LOCKSTEP_INLINE NpzFile parse_npz(std::span<const std::byte> bytes, const std::string& label) {
  return {bytes, label};
}

}  // namespace lockstep::data
