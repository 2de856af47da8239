#include "memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "card.hpp"
#include "choices.hpp"
#include "machine.hpp"

namespace lockstep::sim {
namespace {

constexpr std::size_t guard_bytes = 256;

auto& blocks() { return immortal<std::map<const void*, Block>>(); }

std::array<std::byte*, 2> guards_of(const Block& block) {
  return {block.data - guard_bytes, block.data + block.bytes};
}

int protection_key() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

constexpr std::size_t largest_always_backed = std::size_t{2} << 20U;
bool gives_addresses_only = false;
int unbacked_blocks = 0;

/// Such memory holds no poison, since writing it would make it real.
bool is_unbacked(const void* address) {
  const Block* block = unbacked_blocks > 0 ? find_block(address) : nullptr;
  return block != nullptr && !block->is_backed;
}

bool has_room(int device, std::size_t bytes, bool is_backed) {
  if (!is_backed) return bytes <= static_cast<std::size_t>(card().memory_bytes);
  return bytes <= gpu_capacity - (device == host ? 0 : machine().gpus[device].bytes);
}

}  // namespace

bool is_left_unwritten(const void* address) {
  return machine().faults.skips_transfers && is_unbacked(address);
}

AddressesOnly::AddressesOnly() {
  const std::scoped_lock lock(machine().mutex);
  gives_addresses_only = true;
}

AddressesOnly::~AddressesOnly() {
  const std::scoped_lock lock(machine().mutex);
  gives_addresses_only = false;
}

bool DeviceAccess::is_enforced() { return protection_key() >= 0; }

DeviceAccess::DeviceAccess() {
  if (!is_enforced()) return;
  rights_before_ = pkey_get(protection_key());
  pkey_set(protection_key(), 0);
}

DeviceAccess::~DeviceAccess() {
  if (is_enforced()) pkey_set(protection_key(), rights_before_);
}

void poison(void* data, std::size_t bytes, Poison kind) {
  if (bytes == 0 || is_unbacked(data)) return;
  auto* first = static_cast<unsigned char*>(data);
  std::memset(first, 0xff, bytes);
  if (kind == Poison::fresh) return;
  for (std::size_t i = reinterpret_cast<std::uintptr_t>(data) % 2; i < bytes; i += 2) {
    first[i] = static_cast<unsigned char>(kind);
  }
}

bool is_intact_guard(const void* data, std::size_t bytes) {
  if (is_unbacked(data)) return true;
  alignas(2) unsigned char start[3];
  poison(start, sizeof start, Poison::guard);
  const auto* first = static_cast<const unsigned char*>(data);
  const unsigned char* expected = start + reinterpret_cast<std::uintptr_t>(data) % 2;
  return std::memcmp(first, expected, std::min<std::size_t>(bytes, 2)) == 0 &&
         (bytes <= 2 || std::memcmp(first, first + 2, bytes - 2) == 0);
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
  const bool is_backed = !gives_addresses_only || device == host || bytes <= largest_always_backed;
  if (!has_room(device, bytes, is_backed)) return nullptr;
  const std::size_t mapped = bytes + 2 * guard_bytes;
  constexpr int rights = PROT_READ | PROT_WRITE;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (is_backed ? MAP_POPULATE : MAP_NORESERVE);
  void* start = mmap(nullptr, mapped, rights, flags, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const Block block{static_cast<std::byte*>(start) + guard_bytes, bytes, device, is_backed};
  if (is_backed) poison(block.data, bytes);
  for (std::byte* guard : guards_of(block)) poison(guard, guard_bytes, Poison::guard);
  if (device != host && DeviceAccess::is_enforced()) {
    pkey_mprotect(start, mapped, rights, protection_key());
  }
  blocks()[block.data] = block;
  if (!is_backed) ++unbacked_blocks;
  if (is_backed && device != host) machine().gpus[device].bytes += bytes;
  ++machine().counters.raw_allocations;
  return block.data;
}

void free_block(Block block) {
  if (!block.is_backed) --unbacked_blocks;
  if (block.is_backed && block.device != host) machine().gpus[block.device].bytes -= block.bytes;
  ++machine().counters.raw_frees;
  blocks().erase(block.data);
  munmap(block.data - guard_bytes, block.bytes + 2 * guard_bytes);
}

const Block* find_block(const void* address) {
  const auto after = blocks().upper_bound(address);
  if (after == blocks().begin()) return nullptr;
  const Block& block = std::prev(after)->second;
  return std::less_equal<const void*>()(address, block.data + block.bytes) ? &block : nullptr;
}

void require_guards_intact(const Block& block) {
  const DeviceAccess access;
  for (std::byte* guard : guards_of(block)) {
    if (is_intact_guard(guard, guard_bytes)) continue;
    poison(guard, guard_bytes, Poison::guard);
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

}  // namespace lockstep::sim
