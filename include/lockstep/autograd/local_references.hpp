#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <thread>
#include <vector>

#include "lockstep/replica/context.hpp"

// A lambda that `forward` gives to `recompute` may refer to variables that have ended when backward
// runs it. This finds those of which that is certain from their addresses, before they are read.
// Stacks grow downwards on all supported processors.
namespace lockstep::detail {

/// The frame of the `backward` that this thread is running, or null. The functions that had frames
/// below it before it began have all returned.
LOCKSTEP_VISIBLE inline const void*& backward_frame() {
  static thread_local constinit const void* frame = nullptr;
  return frame;
}

class LocalReferences {
 public:
  /// Looks for addresses in the `parts` of a call that is about to run for the first time.
  explicit LocalReferences(const std::vector<std::span<const std::byte>>& parts) {
    const std::uintptr_t here = address(stack_position());
    for (std::span<const std::byte> rest : parts) {
      for (; rest.size() >= sizeof here; rest = rest.subspan(sizeof here)) {
        std::uintptr_t word = 0;
        std::memcpy(&word, rest.data(), sizeof word);
        add(word, here);
      }
    }
  }

  /// Call this on the thread that is about to run the function again.
  void check_alive() const {
    const bool has_call_ended = call_ != 0 && context().call.sequence_nr != call_;
    const std::uintptr_t frame = address(backward_frame());
    const bool has_frame_ended =
        std::this_thread::get_id() == thread_ && deepest_ < frame && frame - deepest_ < reach;
    if (!has_call_ended && !has_frame_ended) return;
    fail("recompute: the function refers to a local variable or argument of a function that has ",
         "returned, so backward cannot run it again; pass that as an argument of recompute, or ",
         "capture it by value, as with [this, i] in place of [&]");
  }

 private:
  /// Addresses that are further apart than this may be on different stacks, as those of fibers are.
  static constexpr std::uintptr_t reach = 1U << 20U;

  static std::uintptr_t address(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  }

  void add(std::uintptr_t word, std::uintptr_t here) {
    // The frames of a custom derivative that calls `recompute` are below backward's, and alive.
    if (word >= here && word - here < reach && backward_frame() == nullptr) {
      deepest_ = std::min(deepest_, word);
    }
    const Replica* replica = context().replica;
    const std::uintptr_t start = address(context().call.stack_start);
    const bool is_local = word >= here && word < start && start - here < reach;
    const bool is_argument = replica != nullptr && word >= address(replica->arguments_begin) &&
                             word < address(replica->arguments_end);
    if (is_local || is_argument) call_ = context().call.sequence_nr;
  }

  std::thread::id thread_ = std::this_thread::get_id();
  std::uintptr_t deepest_ = UINTPTR_MAX;  ///< The lowest address that may be on this stack.
  /// If the function refers to a local variable or argument that ends with the current
  /// `OutermostCall`, this is that call's `sequence_nr`. Otherwise it is 0.
  std::uint64_t call_ = 0;
};

}  // namespace lockstep::detail
