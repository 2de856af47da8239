#pragma once

#include <algorithm>

#include "lockstep/backend/array.hpp"
#include "lockstep/replica/context.hpp"

// Optimizer steps and batch norms look for an abort on the GPU, and leave their state alone. Other
// writes in place cannot be held back. So a block remembers when it was last written from values
// that may have come through a collective, and is refused if an abort has voided that write.
namespace lockstep::detail {

/// The abort after which any other voids the work that this thread now issues to `device`. One
/// that no caller has been told of counts as yet to come, and so does one during a replica's call.
inline AbortNumber last_known_abort(Device device) {
  if (latest_abort() == 0) return 0;
  const AbortNumber reported = queue_of(device).last_reported_abort();
  const Replica* replica = context().replica;
  return replica != nullptr ? std::min(reported, replica->active->last_abort) : reported;
}

inline bool has_void_write(const Storage& block) {
  if (latest_abort() == 0 || !block.dependent_write) return false;
  const DependentWrite& write = *block.dependent_write;
  const auto first_void = queue_of(write.device).void_from(write.last_abort);
  return first_void && write.issued >= *first_void;
}

/// Follows the issue of a write whose values may come through a collective. `last_abort` is
/// `last_known_abort` from before it. A write on top of a void one does not mend the block.
inline void note_dependent_write(Storage& block, AbortNumber last_abort) {
  if (!block.device().is_cuda() || has_void_write(block)) return;
  block.dependent_write = DependentWrite{block.device(), last_abort, Clock::now()};
}
inline void note_dependent_write(Storage& block) {
  note_dependent_write(block, last_known_abort(block.device()));
}

/// Follows the issue of a write whose values do not depend on the old ones.
inline void note_overwritten(const Array& written) {
  if (!written.storage->dependent_write || !is_outside_replicas()) return;
  if (is_dense(written) && extent_bytes(written) == written.storage->bytes()) {
    written.storage->dependent_write.reset();
  }
}

inline void refuse_void_write(const Storage& block) {
  if (!has_void_write(block)) return;
  queue_of(block.dependent_write->device).throw_if_aborted(latest_abort());
  fail<DeviceError>(block.label.empty() ? "a tensor" : "'" + block.label + "'",
                    " was written behind a collective that was aborted, so its values may be ",
                    "wrong; load a checkpoint, or assign to it");
}

}  // namespace lockstep::detail
