#include "reach.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <cstdlib>

namespace lockstep::sim {
namespace {

constexpr std::uintptr_t four_gib = std::uintptr_t{1} << 32U;

const char* running_kernel = "";

/// The start of 4 GiB, aligned to as much, that cannot be touched.
std::uintptr_t trap() {
  static const auto start = std::bit_cast<std::uintptr_t>(
      mmap(nullptr, 2 * four_gib, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  return (start + four_gib - 1) / four_gib * four_gib;
}

void report_illegal_address(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  const bool is_trap = std::bit_cast<std::uintptr_t>(fault->si_addr) - trap() < four_gib;
  dprintf(STDERR_FILENO, "simulator: %s: illegal address%s\n", running_kernel,
          is_trap ? ": it uses another GPU's memory, or pageable host memory" : "");
  std::abort();
}

bool is_mapped(std::uintptr_t word) {
  // Sizes and pairs of small numbers are below this, and doubles are above user space.
  if (word < 0x5000 * four_gib || word >= 0x10000 * four_gib) return false;
  const auto page = static_cast<std::uintptr_t>(getpagesize());
  unsigned char resident = 0;
  return mincore(std::bit_cast<void*>(word - word % page), 1, &resident) == 0 &&
         (resident & 1U) != 0;
}

}  // namespace

KernelReach::KernelReach(const std::string& kernel, int device, std::span<std::uintptr_t> arguments,
                         const void* entry) {
  for (std::uintptr_t& word : arguments) {
    const auto* address = std::bit_cast<const void*>(word);
    const Block* block = find_block(address);
    if (block != nullptr && (block->device == device || block->device == host)) {
      blocks_.push_back(*block);
    } else if (address != entry && is_mapped(word)) {
      word = trap() + word % four_gib;
    }
  }
  running_kernel = kernel.c_str();
  struct sigaction handler{};
  handler.sa_sigaction = report_illegal_address;
  handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &handler, &earlier_handler_);
}

KernelReach::~KernelReach() { sigaction(SIGSEGV, &earlier_handler_, nullptr); }

}  // namespace lockstep::sim
