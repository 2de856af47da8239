#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lockstep::sim {

/// What each GPU can hand out. It is far below a real card's, since every byte is written once.
inline constexpr std::size_t gpu_capacity = std::size_t{2} << 30U;

/// The `device` of pinned host memory.
inline constexpr int host = -1;

/// One raw allocation, with a guard zone on each side.
struct Block {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  int device = host;
  bool is_backed = true;  ///< See `AddressesOnly`.
};

/// Two bytes that, repeated, are NaN in every floating type and negative in every integer. They
/// differ by place, so that one place's poison still shows when it is copied to another.
enum class Poison : std::uint16_t { fresh = 0xffff, guard = 0xfffe, shared = 0xfffd };

void poison(void* data, std::size_t bytes, Poison kind = Poison::fresh);
bool is_intact_guard(const void* data, std::size_t bytes);

/// Writes finite numbers that are wrong.
void garble(void* data, std::size_t bytes);
/// Poisons both ends, which is enough to show that someone else keeps data there.
void scribble_on_workspace(void* data, std::size_t bytes);

/// Null if the device is full.
void* allocate_block(int device, std::size_t bytes);
void free_block(Block block);

/// The block that holds the address or ends at it; null for any other memory.
const Block* find_block(const void* address);
void require_guards_intact(const Block& block);
/// Whether copies, memsets and collectives skip this target. See `Faults::skips_transfers`.
bool is_left_unwritten(const void* address);

/// Requires `bytes` at `address` to lie in one live block of `device`.
void require_on_device(std::string_view what, const void* address, std::size_t bytes, int device,
                       std::size_t alignment = 1);

/// While it lives, this thread plays a GPU. Where the processor has protection keys, device memory
/// is out of its reach otherwise, so host code that dereferences a device pointer crashes.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();

  static bool is_enforced();

 private:
  int rights_before_ = 0;
};

}  // namespace lockstep::sim
