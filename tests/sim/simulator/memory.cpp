#include "memory.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <new>

#include "machine.hpp"

namespace lockstep::sim {
namespace {

constexpr std::size_t guard_bytes = 256;
constexpr std::align_val_t block_alignment{256};

auto& blocks() { return immortal<std::map<const void*, Block>>(); }

}  // namespace

void poison(void* data, std::size_t bytes) {
  if (bytes > 0) std::memset(data, 0xff, bytes);
}

bool is_poisoned(const void* data, std::size_t bytes) {
  const auto* first = static_cast<const unsigned char*>(data);
  return bytes == 0 || (*first == 0xff && std::memcmp(first, first + 1, bytes - 1) == 0);
}

void garble(void* data, std::size_t bytes) {
  if (bytes > 0) std::memset(data, 0x3c, bytes);
}

void scribble_on_workspace(void* data, std::size_t bytes) {
  const std::size_t end_bytes = std::min<std::size_t>(bytes, 65536);
  poison(data, end_bytes);
  poison(static_cast<std::byte*>(data) + (bytes - end_bytes), end_bytes);
}

void* allocate_block(int device, std::size_t bytes) {
  if (bytes > gpu_capacity - (device == host ? 0 : machine().gpus[device].bytes)) return nullptr;
  auto* start = static_cast<std::byte*>(operator new(bytes + 2 * guard_bytes, block_alignment));
  poison(start, bytes + 2 * guard_bytes);
  const Block block{.data = start + guard_bytes, .bytes = bytes, .device = device};
  blocks()[block.data] = block;
  if (device != host) machine().gpus[device].bytes += bytes;
  ++machine().counters.raw_allocations;
  return block.data;
}

void free_block(Block block) {
  if (block.device != host) machine().gpus[block.device].bytes -= block.bytes;
  ++machine().counters.raw_frees;
  blocks().erase(block.data);
  operator delete(block.data - guard_bytes, block_alignment);
}

const Block* find_block(const void* address) {
  const auto after = blocks().upper_bound(address);
  if (after == blocks().begin()) return nullptr;
  const Block& block = std::prev(after)->second;
  return std::less_equal<const void*>()(address, block.data + block.bytes) ? &block : nullptr;
}

void require_guards_intact(const Block& block) {
  for (std::byte* guard : {block.data - guard_bytes, block.data + block.bytes}) {
    if (is_poisoned(guard, guard_bytes)) continue;
    poison(guard, guard_bytes);
    violate("wrote outside an allocation of ", block.bytes, " bytes");
  }
}

void require_on_device(std::string_view what, const void* address, std::size_t bytes, int device,
                       std::size_t alignment) {
  if (bytes == 0) return;
  const Block* block = find_block(address);
  require(block != nullptr, what, " is not in any live allocation");
  require(block->device == device, what, " is on device ", block->device, ", not on device ",
          device, " (the host is -1)");
  const auto room = block->data + block->bytes - static_cast<const std::byte*>(address);
  require(bytes <= static_cast<std::size_t>(room), what, " needs ", bytes,
          " bytes, but its allocation ends after ", room);
  require(reinterpret_cast<std::uintptr_t>(address) % alignment == 0, what, " is not aligned to ",
          alignment, " bytes");
}

bool is_pageable_address(std::uintptr_t word) {
  // Sizes and pairs of small numbers are below this, and doubles are above user space.
  if (word < (std::uintptr_t{0x5000} << 32U) || word >= (std::uintptr_t{1} << 48U)) return false;
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  void* address = nullptr;
  word -= word % page;
  std::memcpy(static_cast<void*>(&address), &word, sizeof address);
  unsigned char resident = 0;
  Dl_info image{};
  return mincore(address, 1, &resident) == 0 && (resident & 1U) != 0 &&
         dladdr(address, &image) == 0;
}

}  // namespace lockstep::sim
