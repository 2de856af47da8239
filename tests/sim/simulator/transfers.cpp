// The CUDA runtime's allocations and copies.

#include <cstring>
#include <vector>

#include "memory.hpp"
#include "runtime.hpp"
#include "streams.hpp"

using namespace lockstep::sim;

namespace {

cudaError_t allocate(void** data, int device, std::size_t bytes) {
  *data = allocate_block(device, bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

/// A free waits for every GPU. It does so before the block goes, so queued work still finds it.
void release(void* data, bool is_pinned) {
  if (data == nullptr) return;
  const Block* found = find_block(data);
  require(found != nullptr && found->data == data && (found->device == host) == is_pinned,
          "this is not the start of a live allocation of its kind");
  const Block block = *found;
  require_no_collective_waits();
  if (!is_pinned) wait_for_device(block.device);
  require_guards_intact(block);
  free_block(block);
}

void enqueue_copy(cudaStream_t handle, void* to, int to_device, const void* from, int from_device,
                  std::size_t bytes) {
  Stream& stream = stream_of(handle);
  const bool is_pageable_source = from_device == host && find_block(from) == nullptr;
  const bool is_pageable_target = to_device == host && find_block(to) == nullptr;
  const auto check = [=] {
    if (!is_pageable_source) require_on_device("the source", from, bytes, from_device);
    if (!is_pageable_target) require_on_device("the target", to, bytes, to_device);
  };
  check();
  const bool is_between_peers =
      to_device != host && from_device != host && to_device != from_device;
  const bool is_garbled = is_between_peers && to_device == machine().faults.garbled_copies_to &&
                          bytes >= machine().faults.least_garbled_bytes;
  // Pageable memory is staged at once; any other is read when the stream gets there.
  const auto* first = static_cast<const std::byte*>(from);
  std::vector<std::byte> staged(first, first + (is_pageable_source ? bytes : 0));
  auto run = [=, staged = std::move(staged)] {
    check();
    if (is_left_unwritten(to)) return;
    if (bytes > 0) std::memmove(to, is_pageable_source ? staged.data() : from, bytes);
    if (is_garbled) garble(to, bytes);
  };
  enqueue(stream, {.name = "copy", .run = std::move(run)});
  const auto count = static_cast<std::int64_t>(bytes);
  record({.kind = Queued::Kind::copy,
          .name = "copy",
          .gpu = stream.device,
          .stream = handle,
          .bytes = bytes,
          .memory_traffic = (from_device != host ? count : 0) + (to_device != host ? count : 0)});
  Counters& counters = machine().counters;
  if (from_device == host) counters.bytes_uploaded += count;
  if (to_device == host) counters.bytes_downloaded += count;
  if (is_between_peers) counters.bytes_between_peers += count;
  if (is_pageable_target) wait_for(stream.end());
}

int device_holding(const void* address) {
  const Block* block = find_block(address);
  return block != nullptr ? block->device : host;
}

}  // namespace

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const auto body = [&] {
    require_no_half_issued_collective(current_device());
    block_while_stuck(current_device());
    return allocate(data, current_device(), bytes);
  };
  return runtime_call(__func__, body, cudaErrorMemoryAllocation);
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned flags) {
  const auto body = [&] {
    require((flags & cudaHostAllocPortable) != 0, "memory for several GPUs must be portable");
    for (int device = 0; device < gpu_count(); ++device) require_no_half_issued_collective(device);
    return allocate(data, host, bytes);
  };
  return runtime_call(__func__, body, cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void* data) {
  return runtime_call(__func__, [&] { release(data, false); });
}

cudaError_t cudaFreeHost(void* data) {
  return runtime_call(__func__, [&] { release(data, true); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return runtime_call(__func__, [&] {
    *attributes = {};
    const Block* block = find_block(address);
    if (block == nullptr) return;
    attributes->type = block->device == host ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = block->device == host ? current_device() : block->device;
    attributes->devicePointer = const_cast<void*>(address);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&] {
    *total = gpu_capacity;
    *free = gpu_capacity - machine().gpus[current_device()].bytes;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    const int to_device = device_holding(to);
    const int from_device = device_holding(from);
    const int actual = (from_device != host ? 2 : 0) + (to_device != host ? 1 : 0);
    require(bytes == 0 || kind == cudaMemcpyDefault || kind == actual, "the kind is ", kind,
            " but the pointers say ", actual);
    enqueue_copy(stream, to, to_device, from, from_device, bytes);
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  return runtime_call(__func__,
                      [&] { enqueue_copy(stream, to, to_device, from, from_device, bytes); });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t handle) {
  return runtime_call(__func__, [&] {
    Stream& stream = stream_on(current_device(), handle);
    const auto run = [=, device = stream.device] {
      require_on_device("the target", data, bytes, device);
      if (bytes > 0 && !is_left_unwritten(data)) std::memset(data, value, bytes);
    };
    enqueue(stream, {.name = "cudaMemsetAsync", .run = run});
    machine().counters.memory_traffic += static_cast<std::int64_t>(bytes);
  });
}
