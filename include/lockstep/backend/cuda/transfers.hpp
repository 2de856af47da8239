#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "lockstep/backend/cuda/faults.hpp"
#include "lockstep/backend/cuda/pinned.hpp"
#include "lockstep/backend/cuda/scratch.hpp"

namespace lockstep::detail::cuda {

/// Copies between the host and one GPU. All of them go through pinned memory, because a copy of
/// pageable memory may block inside the driver, with no deadline, until the stream is idle.
class HostTransfers {
 public:
  HostTransfers(Gpu& gpu, DeviceAllocator& allocator, PinnedAllocator& pinned)
      : gpu_(gpu), allocator_(allocator), pinned_(pinned) {}

  /// Queues a copy to the device, in order with the compute stream's work.
  ///
  /// Queued kernels may still be using `to`, so a copy straight into it cannot overlap with them.
  /// An upload of 256 KiB to 256 MiB therefore goes to a device buffer on the upload stream, while
  /// they run. The compute stream then waits for it and copies it to `to`, which is some fifty
  /// times faster than the upload. Two buffers take turns, so that one can be filled while the
  /// other waits to be emptied. Other sizes, and uploads for whose buffers there is no room, go
  /// straight to `to` on the compute stream.
  void upload(void* to, const void* host, std::size_t bytes) {
    refuse_forked_child();
    if (bytes < least_overlapped || bytes > most_overlapped) {
      return send(gpu_.compute, to, host, bytes);
    }
    const std::lock_guard lock(buffers_mutex_);
    if (!reserve_buffers(bytes)) return send(gpu_.compute, to, host, bytes);
    std::swap(buffers_[0], buffers_[1]);
    Buffer& buffer = buffers_[0];
    gpu_.uploads.wait(buffer.emptied);
    send(gpu_.uploads, buffer.memory.as(), host, bytes);
    gpu_.compute.wait(gpu_.uploads.record());
    gpu_.compute.copy(to, buffer.memory.as(), bytes, cudaMemcpyDeviceToDevice);
    buffer.emptied = gpu_.compute.record();
  }

  /// Copies on the compute stream, and returns when the bytes have arrived. It throws an abort, but
  /// leaves faults to the caller.
  void download(void* host, const void* from, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes; done += piece) {
      const Staging staging(pinned_, std::min(piece, bytes - done));
      gpu_.compute.copy(staging.data, static_cast<const std::byte*>(from) + done, staging.bytes,
                        cudaMemcpyDeviceToHost);
      const EventPtr end = pinned_.note_copy(staging.data, gpu_.compute);
      wait_for(end);
      std::memcpy(static_cast<std::byte*>(host) + done, staging.data, staging.bytes);
    }
  }

  /// Gives the upload buffers back to the allocator. The next large upload allocates them again.
  void release_memory() {
    const std::lock_guard lock(buffers_mutex_);
    drop_buffers();
  }

 private:
  static constexpr std::size_t least_overlapped = std::size_t{256} << 10U;
  static constexpr std::size_t most_overlapped = std::size_t{256} << 20U;
  static constexpr std::size_t piece = Staging::most_bytes;

  struct Buffer {
    Scratch memory;
    /// Recorded on the compute stream behind its last use of the buffer. The upload stream waits
    /// for it before it writes.
    EventPtr emptied;
  };

  /// Queues a copy on `stream`. Memory that is pageable, or that the user may write at any time, is
  /// first copied to pinned memory, piece by piece.
  void send(Stream& stream, void* to, const void* host, std::size_t bytes) {
    if (bytes > 0 && pinned_.may_copy_later(host)) return send_pinned(stream, to, host, bytes);
    for (std::size_t done = 0; done < bytes; done += piece) {
      const Staging staging(pinned_, std::min(piece, bytes - done));
      std::memcpy(staging.data, static_cast<const std::byte*>(host) + done, staging.bytes);
      send_pinned(stream, static_cast<std::byte*>(to) + done, staging.data, staging.bytes);
    }
  }

  void send_pinned(Stream& stream, void* to, const void* host, std::size_t bytes) {
    stream.copy(to, host, bytes, cudaMemcpyHostToDevice);
    pinned_.note_copy(host, stream);
  }

  /// Grows both buffers to `bytes`. Returns false if there is no room for them.
  bool reserve_buffers(std::size_t bytes) {
    if (bytes <= buffer_bytes_) return true;
    drop_buffers();
    for (Buffer& buffer : buffers_) {
      std::optional<Scratch> block = Scratch::try_allocate(allocator_, bytes);
      if (!block) {
        drop_buffers();
        return false;
      }
      // The block's last owner may still have work queued on the compute stream.
      buffer = {std::move(*block), gpu_.compute.record()};
    }
    buffer_bytes_ = bytes;
    return true;
  }

  void drop_buffers() {
    // An upload that threw halfway has left copies on the upload stream that the compute stream has
    // not waited for. It must do so before the blocks get a new owner.
    if (buffers_[0].emptied != nullptr) gpu_.compute.wait(gpu_.uploads.record());
    buffer_bytes_ = 0;
    for (Buffer& buffer : buffers_) buffer = {};
  }

  Gpu& gpu_;
  DeviceAllocator& allocator_;
  PinnedAllocator& pinned_;
  HangAwareMutex buffers_mutex_;
  std::array<Buffer, 2> buffers_;
  std::size_t buffer_bytes_ = 0;
};

}  // namespace lockstep::detail::cuda
