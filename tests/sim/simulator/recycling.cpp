#include "recycling.hpp"

#include <map>

#include "machine.hpp"
#include "memory.hpp"
#include "streams.hpp"

namespace lockstep::sim {
namespace {

auto& sizes() { return immortal<std::map<void*, std::size_t>>(); }

std::size_t slack_after(std::size_t bytes) { return (256 - bytes % 256) % 256; }

}  // namespace

bool refuses_block() {
  const std::scoped_lock lock(machine().mutex);
  return is_struck("block");
}

void note_reuse(cudaStream_t owner, void* block, std::size_t bytes) {
  const std::scoped_lock lock(machine().mutex);
  sizes()[block] = bytes;
  const auto run = [=] {
    poison(block, bytes);
    poison(static_cast<std::byte*>(block) + bytes, slack_after(bytes), Poison::guard);
  };
  enqueue(stream_of(owner), {.run = run});
}

void note_release(cudaStream_t owner, void* block) {
  const std::scoped_lock lock(machine().mutex);
  const auto size = sizes().extract(block);
  const auto run = [block, bytes = size.mapped()] {
    require(is_intact_guard(static_cast<std::byte*>(block) + bytes, slack_after(bytes)),
            "something wrote past its ", bytes, " bytes");
    poison(block, bytes);
  };
  enqueue(stream_of(owner), {.name = "a released block", .run = run});
}

}  // namespace lockstep::sim
