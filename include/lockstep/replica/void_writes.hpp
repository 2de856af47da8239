#pragma once

#include <algorithm>

#include "lockstep/backend/array.hpp"
#include "lockstep/replica/context.hpp"

// Work that is queued behind an aborted collective still runs, on wrong data. The kernels of
// optimizer steps and batch norms check for an abort and leave their state alone, but other writes
// in place cannot be held back. So a storage remembers its last write from values that may depend
// on a collective. If an abort turns out to precede that write, the write is void, and the storage
// is refused until it is overwritten.
namespace lockstep::detail {

/// Returns the latest abort that a caller had been told of before the thread's current work began.
/// Any later one voids what the thread now queues on `device`.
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

/// Call after queuing a write whose values may depend on a collective. `last_abort` is what
/// `last_known_abort` gave before the write. An earlier void write stays on record.
inline void note_dependent_write(Storage& block, AbortNumber last_abort) {
  if (!block.device().is_cuda() || has_void_write(block)) return;
  block.dependent_write = DependentWrite{block.device(), last_abort, Clock::now()};
}
inline void note_dependent_write(Storage& block) {
  note_dependent_write(block, last_known_abort(block.device()));
}

/// Call after queuing a write that does not depend on the old values. If it covers the whole
/// storage, earlier writes no longer matter.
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
