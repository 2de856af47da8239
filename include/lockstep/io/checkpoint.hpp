#pragma once

#include <string>
#include <vector>

#include "lockstep/io/parts.hpp"

namespace lockstep::detail::io {

/// These two do the work of `save_checkpoint` and `load_checkpoint`, without the parts' types.
void save_parts(const std::string& path, std::vector<Part> parts);
void load_parts(const std::string& path, std::vector<Part> parts);

}  // namespace lockstep::detail::io

namespace lockstep {

/// Writes all that a run needs to resume, as one safetensors file with checksums: the random state,
/// and any modules, optimizers, schedules, scalers, loaders, tensors, numbers and strings. Parts of
/// one kind are told apart by their order, or by `named`. Even after a crash, `path` holds either
/// the whole old file or the whole new one. With a process group, every process must call this, and
/// process 0 writes its own values, and the random state of each. See docs/checkpoints.md#resuming.
/// ```cpp
/// ls::save_checkpoint("run.safetensors", net, sgd, schedule, loader);
/// ```
template <class... Parts>
void save_checkpoint(const Path& path, const Parts&... parts) {
  detail::io::save_parts(path.str(), {detail::io::part_of(parts)...});
}

/// Restores the random state and the given parts. These may be fewer than were saved, and may be on
/// other devices. If the file is refused, all of them are unchanged.
template <class... Parts>
void load_checkpoint(const Path& path, Parts&&... parts) {
  static_assert((detail::io::is_writable<Parts> && ...),
                "lockstep: load_checkpoint writes into its arguments; pass variables that are not "
                "const");
  detail::io::load_parts(path.str(), {detail::io::part_of(parts)...});
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/checkpoint-inl.hpp"
#endif
