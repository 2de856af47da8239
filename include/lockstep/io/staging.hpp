#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "lockstep/backend/array.hpp"

// Moves an array between its device and row-major host memory, a piece at a time. Types and layouts
// are converted on the host, so loading and saving take no device memory, except one piece's worth
// for a piece with gaps between its elements.
namespace lockstep::detail::io {

inline constexpr std::int64_t piece_elements = std::int64_t{1} << 20U;

/// Visits views of at most `piece_elements` elements that together cover `array`, in row-major
/// order.
inline void for_each_piece(const Array& array, const std::function<void(const Array&)>& visit,
                           int dim = 0) {
  if (array.numel() == 0) return;
  if (array.numel() <= piece_elements) return visit(array);
  const std::int64_t size = array.shape[dim];
  const std::int64_t step = std::max<std::int64_t>(piece_elements / (array.numel() / size), 1);
  for (std::int64_t start = 0; start < size; start += step) {
    for_each_piece(narrowed(array, dim, start, std::min(step, size - start)), visit, dim + 1);
  }
}

/// Host memory that is reused for one piece after another. Each call invalidates the result of the
/// call before it.
class HostBuffer {
 public:
  void* bytes(std::size_t count) {
    if (count > capacity_) {
      memory_.reset(new std::byte[count]);
      capacity_ = count;
    }
    return memory_.get();
  }

  /// Returns an uninitialised view of the buffer. `strides` must be dense.
  View view(DType dtype, const Shape& shape, const Shape& strides) {
    return {bytes(static_cast<std::size_t>(shape.numel()) * size_of(dtype)), dtype, shape, strides};
  }
  View view(DType dtype, const Shape& shape) {
    return view(dtype, shape, row_major_strides(shape));
  }

  /// Returns `host` itself if it has this type and these dense strides. Otherwise converts it into
  /// the buffer and returns the copy.
  View arranged(const View& host, DType dtype, const Shape& strides) {
    if (host.dtype == dtype && has_strides(host, strides)) return host;
    const View copy = view(dtype, host.shape, strides);
    queue_of(Device()).copy(copy, host);
    return copy;
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::size_t capacity_ = 0;
};

/// Two host buffers for a transfer: `first` holds a piece as it arrives from the device or the
/// file, and `second` holds it after a change of type or layout.
class Staging {
 public:
  /// Returns the values of `piece` in row-major host memory, valid until the next call. For a GPU
  /// the download runs behind the work already on the queue, and this call waits for it.
  View fetch(const Array& piece) {
    View host = piece;
    if (!piece.device().is_cpu()) {
      const Array dense = is_dense(piece) ? piece : as_row_major(piece);
      host = first.view(dense.dtype, dense.shape, dense.strides);
      dense.queue().download(host.data, dense.data, extent_bytes(dense));
    }
    return second.arranged(host, host.dtype, row_major_strides(host.shape));
  }

  /// Copies `host` into `piece` on the piece's queue, and converts the type and layout. The host
  /// memory may be reused on return. `host` must not lie in `second`, which the conversion
  /// overwrites.
  void deliver(const Array& piece, const View& host) {
    if (piece.device().is_cpu()) return piece.queue().copy(piece, host);
    const Array dense = is_dense(piece) ? piece : empty_array_like(piece, piece.dtype);
    const View ready = second.arranged(host, dense.dtype, dense.strides);
    // For a larger upload the CUDA back end would reserve device memory, in order to overlap the
    // transfer with kernels. A load has no kernels to overlap with, so it sends small chunks.
    constexpr std::size_t most = std::size_t{128} << 10U;
    for (std::size_t done = 0, bytes = extent_bytes(dense); done < bytes; done += most) {
      dense.queue().upload(dense.as<std::byte>() + done, ready.as<std::byte>() + done,
                           std::min(most, bytes - done));
    }
    if (dense.data != piece.data) piece.queue().copy(piece, dense);
  }

  HostBuffer first;
  HostBuffer second;
};

}  // namespace lockstep::detail::io
