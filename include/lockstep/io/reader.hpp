#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>

#include "lockstep/io/open.hpp"
#include "lockstep/io/staging.hpp"

namespace lockstep::detail::io {

/// Reads the values of stored tensors in pieces, so that it needs only a few megabytes of host
/// memory whatever their size. It reuses its buffers, so each thread needs a reader of its own.
class TensorReader {
 public:
  /// Throws if the values are damaged, or cannot be read as `dtype`.
  void check(const std::string& name, const StoredTensor& tensor, DType dtype) {
    if (!converts(*tensor.type, dtype)) {
      fail<CheckpointError>("'", name, "' is ", tensor.type->name, ", which does not convert to ",
                            dtype, "; reals are read as reals, and integers as integers");
    }
    check_checksum(name, tensor);
    if (!is_floating(dtype)) check_range(name, tensor, dtype);
    if (has_short_range(dtype) && tensor.type->held_as != dtype) check_overflow(name, tensor);
  }

  /// Whether two tensors of the same size have the same bits once they are converted to `dtype`.
  bool are_equal(const StoredTensor& a, const StoredTensor& b, DType dtype) {
    Staging other;
    for (std::int64_t first = 0; first < a.shape.numel(); first += piece_elements) {
      const View x = staging_.second.arranged(read_flat(a, first, staging_.first), dtype, 1);
      const View y = other.second.arranged(read_flat(b, first, other.first), dtype, 1);
      if (std::memcmp(x.data, y.data, extent_bytes(x)) != 0) return false;
    }
    return true;
  }

  /// Returns the value of a tensor that holds one integer.
  std::int64_t integer(const StoredTensor& tensor) {
    return *integers_at(tensor, 0).as<std::int64_t>();
  }

  /// Fills `piece` with the stored elements from index `first` on. A row-major CPU piece of the
  /// right type is read into directly, and any other goes through the staging buffers.
  void read(const StoredTensor& tensor, std::int64_t first, const Array& piece) {
    const DType held_as = tensor.type->held_as;
    const bool is_direct = piece.device().is_cpu() && piece.dtype == held_as && is_row_major(piece);
    const View host = is_direct ? View(piece) : staging_.first.view(held_as, piece.shape);
    read_elements(tensor, first, host);
    if (!is_direct) staging_.deliver(piece, host);
  }

 private:
  /// Fills `host`, which is row-major and has the tensor's `held_as` type. Narrower elements are
  /// read into the end of `host` and widened in place, which needs no second buffer.
  static void read_elements(const StoredTensor& tensor, std::int64_t first, const View& host) {
    const int width = tensor.type->bits / 8;
    const auto count = static_cast<std::size_t>(host.numel());
    const std::size_t bytes = count * static_cast<std::size_t>(width);
    void* stored = host.as<std::byte>() + extent_bytes(host) - bytes;
    tensor.file->read(tensor.begin + first * width, stored, bytes);
    if (tensor.type->widen != nullptr) tensor.type->widen(host.data, stored, count);
  }

  /// Reads up to `piece_elements` elements from index `first` on into `buffer`, and returns them
  /// with one dimension.
  static View read_flat(const StoredTensor& tensor, std::int64_t first, HostBuffer& buffer) {
    const std::int64_t count = std::min(piece_elements, tensor.shape.numel() - first);
    const View host = buffer.view(tensor.type->held_as, count);
    read_elements(tensor, first, host);
    return host;
  }

  View integers_at(const StoredTensor& tensor, std::int64_t first) {
    return staging_.second.arranged(read_flat(tensor, first, staging_.first), DType::int64, 1);
  }

  /// Verifies a tensor's checksum, if it has one, in chunks that are small enough to stay in cache.
  void check_checksum(const std::string& name, const StoredTensor& tensor) {
    if (tensor.checksum.empty()) return;
    constexpr std::int64_t cached_bytes = std::int64_t{1} << 18U;
    Checksum sum;
    for (std::int64_t done = 0; done < tensor.bytes; done += cached_bytes) {
      const auto count = static_cast<std::size_t>(std::min(cached_bytes, tensor.bytes - done));
      void* bytes = staging_.first.bytes(count);
      tensor.file->read(tensor.begin + done, bytes, count);
      sum.add(bytes, count);
    }
    if (sum.str() != tensor.checksum) fail_damaged(concat("'", name, "' fails its checksum"));
  }

  /// Returns the largest value of an integer type, or 0 for a real type.
  static std::int64_t largest_integer(DType dtype) {
    switch (dtype) {
      case DType::int64: return std::numeric_limits<std::int64_t>::max();
      case DType::uint8: return 255;
      case DType::boolean: return 1;
      case DType::float32:
      case DType::float64:
      case DType::bfloat16:
      case DType::float16: break;
    }
    return 0;
  }

  /// Throws if an integer in the file does not fit `dtype`. U64 is read as int64, so its values
  /// above 2^63 - 1 appear negative and are refused.
  void check_range(const std::string& name, const StoredTensor& tensor, DType dtype) {
    const bool always_fits =
        tensor.type->name != "U64" && (dtype == DType::int64 || dtype == tensor.type->held_as);
    if (always_fits) return;
    const std::int64_t most = largest_integer(dtype);
    for (std::int64_t first = 0; first < tensor.shape.numel(); first += piece_elements) {
      const View values = integers_at(tensor, first);
      for (std::int64_t i = 0; i < values.shape[0]; ++i) {
        if (values.as<std::int64_t>()[i] >= 0 && values.as<std::int64_t>()[i] <= most) continue;
        fail<CheckpointError>("element ", first + i, " of '", name, "', which is ",
                              tensor.type->name, ", does not fit ", dtype,
                              "; the values must be from 0 to ", most);
      }
    }
  }

  /// Throws if a finite real in the file would become an infinity in float16.
  void check_overflow(const std::string& name, const StoredTensor& tensor) {
    for (std::int64_t first = 0; first < tensor.shape.numel(); first += piece_elements) {
      const View stored = read_flat(tensor, first, staging_.first);
      const View values = staging_.second.arranged(stored, DType::float64, 1);
      for (std::int64_t i = 0; i < values.shape[0]; ++i) {
        if (!overflows_float16(values.as<double>()[i])) continue;
        fail<CheckpointError>("element ", first + i, " of '", name, "' is ", values.as<double>()[i],
                              ", but float16 ends at 65504; read it as float or bfloat16, or leave "
                              "it out with .skip");
      }
    }
  }

  Staging staging_;
};

}  // namespace lockstep::detail::io
