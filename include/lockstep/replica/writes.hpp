#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "lockstep/replica/replay.hpp"
#include "lockstep/replica/void_writes.hpp"

// The calls that go with a write in place or a raw pointer, so that the storage's observer hears of
// them. A write is `Storage::begin_write`, the kernel, and `end_write`.
namespace lockstep::detail {

/// Tells the observer of a write: at once outside a replica, and otherwise when the parallel apply
/// ends. `is_uniform` promises that all replicas that make this write leave the same bits, and that
/// the kernel skips it after an abort. No broadcast is needed if they all make it. A
/// rerun's writes are undone, so nobody hears of them.
inline void end_write(const Array& written, bool is_uniform = false) {
  std::shared_ptr<StorageObserver> observer = written.storage->observer.lock();
  if (observer == nullptr || written.numel() == 0 || is_recomputing()) return;
  if (Replica* replica = context().replica) {
    replica->writes.push_back({std::move(observer), is_uniform});
    return;
  }
  const auto offset = written.as<std::byte>() - static_cast<std::byte*>(written.storage->data());
  observer->on_write(*written.storage, offset, extent_bytes(written));
}

/// Copies values of any device, layout and type into `to`, as one whole write.
inline void overwrite(const Array& to, const Array& from, const char* operation = nullptr) {
  to.storage->begin_write(operation);
  copy_array(to, from);
  note_overwritten(to);
  if (from.device().is_cuda()) note_dependent_write(*to.storage);
  end_write(to);
}

/// Call before handing the user a pointer to the array's memory.
inline void expose(const Array& array) {
  array.storage->expose();
  if (context().replica != nullptr) return;
  if (const auto observer = array.storage->observer.lock()) observer->on_expose(*array.storage);
}

/// Call before reading values that the user may have changed through such a pointer.
inline void before_read(const Array& array) {
  if (const auto observer = array.storage->observer.lock()) observer->before_read();
}

}  // namespace lockstep::detail
