#pragma once

#include <cstddef>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

namespace lockstep::detail::cpu {

/// Tells AddressSanitizer that only the first `usable` bytes of a block may be accessed, so that it
/// finds overruns and uses after release in cached memory. Does nothing in other builds.
inline void mark_usable([[maybe_unused]] void* block, [[maybe_unused]] std::size_t usable,
                        [[maybe_unused]] std::size_t capacity) {
#ifdef ASAN_POISON_MEMORY_REGION
  ASAN_POISON_MEMORY_REGION(block, capacity);
  ASAN_UNPOISON_MEMORY_REGION(block, usable);
#endif
}

}  // namespace lockstep::detail::cpu
