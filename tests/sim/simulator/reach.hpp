#pragma once

#include <csignal>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "memory.hpp"

namespace lockstep::sim {

/// While it lives, a kernel that uses another GPU's memory or pageable host memory ends the process
/// with a message.
///
/// A word of the arguments that looks like such a pointer may be only padding with stale bytes. So
/// it is not refused, but its upper half is bent into a trap, which springs if it is followed.
class KernelReach {
 public:
  KernelReach(const std::string& kernel, int device, std::span<std::uintptr_t> arguments,
              const void* entry);
  KernelReach(const KernelReach&) = delete;
  KernelReach& operator=(const KernelReach&) = delete;
  ~KernelReach();

  /// The allocations that the kernel may use.
  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  std::vector<Block> blocks_;
  struct sigaction earlier_handler_{};
};

}  // namespace lockstep::sim
