#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/io/path.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

/// The untyped part of a `MappedArray`. Copies share the mapping.
class MappedRows {
 public:
  /// Maps a .npy file.
  MappedRows(const Path& path, DType dtype);
  /// Maps integers of `width` bytes, which follow `offset` bytes of something else.
  MappedRows(const Path& path, std::size_t width, bool is_signed, std::int64_t offset);

  const Shape& shape() const;
  Array read(std::int64_t first, std::int64_t count) const;
  Array row(std::int64_t index) const;
  std::uint64_t fingerprint() const;

 private:
  struct File;
  std::shared_ptr<const File> file_;
};

}  // namespace detail

namespace data {

/// An array in a file that is mapped, so it may be larger than memory: only the rows that are asked
/// for are read. It is a data set of its rows. Copies share the mapping, and any thread may read.
/// Reading a file that has shrunk throws.
template <Element T>
class MappedArray {
 public:
  // `map_npy` and `map_tokens` call this.
  explicit MappedArray(detail::MappedRows rows) : rows_(std::move(rows)) {}

  /// Returns the whole array's shape.
  Shape shape() const { return rows_.shape(); }
  /// Returns the number of rows, which is the first size of the shape.
  std::int64_t size() const { return rows_.shape().front(); }

  /// Returns a copy of a row as a CPU tensor, without the first dimension.
  Tensor<T> get(std::int64_t index) const {
    return detail::typed<T>(detail::Var(rows_.row(index)));
  }
  /// Returns a copy of `count` rows from `first` on, as a CPU tensor `[count, ...]`.
  Tensor<T> read(std::int64_t first, std::int64_t count) const {
    return detail::typed<T>(detail::Var(rows_.read(first, count)));
  }

  /// Returns a hash of the shape and of 16 short stretches of the file, which a loader compares
  /// between processes and on a resume.
  std::uint64_t dataset_fingerprint() const { return rows_.fingerprint(); }

 private:
  detail::MappedRows rows_;
};

/// Maps a file of `numpy.save`, which must not be packed and needs at least one dimension. Elements
/// are converted to `T` as they are read, by the rules of `read_npy`.
///
///     auto images = map_npy<std::uint8_t>("images.npy");
template <Element T = float>
MappedArray<T> map_npy(const Path& path) {
  return MappedArray<T>(detail::MappedRows(path, detail::dtype_of<T>));
}

/// The options of `map_tokens`.
struct MapTokensOptions {
  /// The number of bytes to skip at the start, such as a header.
  std::int64_t offset = 0;
};

/// Maps a file of little-endian integers of the type `Stored`, as NumPy's `tofile` writes it, as an
/// array `[tokens]`. The file does not record that type, so it must be the one that was written.
///
///     auto tokens = map_tokens<std::uint16_t>("train.bin");
template <std::integral Stored>
MappedArray<std::int64_t> map_tokens(const Path& path, const MapTokensOptions& options = {}) {
  return MappedArray<std::int64_t>(
      detail::MappedRows(path, sizeof(Stored), std::signed_integral<Stored>, options.offset));
}

}  // namespace data
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/mapped_array-inl.hpp"
#endif
