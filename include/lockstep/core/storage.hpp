#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/aborts.hpp"
#include "lockstep/core/deadline.hpp"
#include "lockstep/core/device.hpp"
#include "lockstep/core/holdings.hpp"

namespace lockstep {

/// What one device's allocator holds and has done.
struct MemoryStats {
  std::size_t allocated_bytes = 0;       ///< In live tensors.
  std::size_t peak_allocated_bytes = 0;  ///< Since the start, or `reset_peak_memory_stats`.
  std::size_t reserved_bytes = 0;        ///< Taken from the system: live tensors and the cache.
  std::size_t allocations = 0;           ///< Requests served, from the cache or not.
  std::size_t raw_allocations = 0;       ///< Requests that went to the system.
};

namespace detail {

/// A source of memory. Any thread may call an allocator, and none is ever destroyed.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// `bytes` must not be zero. Blocks are aligned to 64 bytes on the host and 256 on a GPU.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Takes a block back. Work that uses it may still be queued on its device, so it may be reused
  /// only by work that is ordered after that.
  virtual void release(void* block, std::size_t bytes) noexcept = 0;
  /// Orders a write in place after the copies to other devices that still read the block.
  virtual void before_write(void* /*block*/) {}
  /// The user is getting a pointer to the block, through which writes may come at any time.
  virtual void before_expose(void* block) { before_write(block); }

  /// Returns the counts of what the blocks are for. Only a device's allocator has them.
  Holdings* holdings() const { return holdings_; }

 protected:
  Holdings* holdings_ = nullptr;
};

class Storage;

/// Hears of what happens to a `Storage`, on the thread that does it. This lets a higher layer keep
/// other memory in step with it.
class StorageObserver {
 public:
  virtual ~StorageObserver() = default;

  /// A write to the given bytes has been queued.
  virtual void on_write(const Storage& storage, std::size_t offset, std::size_t bytes) = 0;
  /// The user is getting a pointer, through which writes may come unannounced from here on.
  virtual void on_expose(const Storage& storage) = 0;
  /// The tensor that lived in `before` has moved to `after`.
  virtual void on_replace(const Storage& before, const std::shared_ptr<Storage>& after) = 0;
  /// The values are about to be used, so any unannounced write must take effect.
  virtual void before_read() = 0;
};

/// Shares a `Storage` only until that is written, and then takes a copy of the values that it
/// needs.
class CopyOnWrite {
 public:
  virtual ~CopyOnWrite() = default;

  /// Is called once, on the writer's thread, so the copy is queued ahead of the write.
  virtual void copy() = 0;
};

/// A queued write whose values may depend on a collective that had not yet run. If that collective
/// is aborted, the write still happens, with wrong values.
struct DependentWrite {
  Device device;
  AbortNumber last_abort;  ///< The latest abort from before that collective.
  Clock::time_point issued;
};

/// Rises whenever `recompute` starts a function, which can then tell its own blocks from older
/// ones.
LOCKSTEP_VISIBLE inline std::atomic<std::uint64_t>& storage_epoch() {
  static constinit std::atomic<std::uint64_t> epoch{0};
  return epoch;
}

/// A block of one device's memory, shared by all views of it.
class Storage {
 public:
  /// `is_wide_real` says that a 16-bit type would shrink the block.
  Storage(Device device, Allocator& allocator, std::size_t bytes, bool is_wide_real = false)
      : device_(device),
        data_(bytes > 0 ? allocator.allocate(bytes) : nullptr),
        bytes_(bytes),
        allocator_(&allocator),
        account_(allocator.holdings(), bytes, is_wide_real) {}

  /// Borrows memory that someone else owns. `on_release` may be empty.
  Storage(Device device, void* data, std::size_t bytes, std::function<void(void*)> on_release)
      : device_(device), data_(data), bytes_(bytes), on_release_(std::move(on_release)) {}

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() {
    if (allocator_ != nullptr && data_ != nullptr) allocator_->release(data_, bytes_);
    if (on_release_) on_release_(data_);
  }

  Device device() const { return device_; }
  void* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }
  bool is_borrowed() const { return allocator_ == nullptr; }
  BlockAccount& account() { return account_; }

  /// Counts writes in place, so that backward can tell whether what it saved has changed.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// Returns the name of the latest write, or null if it gave none.
  const char* last_writer() const { return last_writer_.load(std::memory_order_relaxed); }
  /// Call before queuing a write in place. `operation` must be a string literal.
  void begin_write(const char* operation = nullptr) {
    last_writer_.store(operation, std::memory_order_relaxed);
    make_copies();
    if (allocator_ != nullptr && data_ != nullptr) allocator_->before_write(data_);
    version_.fetch_add(1, std::memory_order_relaxed);
  }

  /// Whether a pointer has been handed out, through which writes go uncounted.
  bool is_exposed() const { return is_borrowed() || exposed_.load(std::memory_order_relaxed); }
  void expose() {
    make_copies();
    if (allocator_ != nullptr && data_ != nullptr) allocator_->before_expose(data_);
    exposed_.store(true, std::memory_order_relaxed);
  }

  /// Has `sharer` take its copy before the next write, or before a pointer is handed out.
  void copy_before_write(std::weak_ptr<CopyOnWrite> sharer) {
    const std::lock_guard lock(sharers_mutex_);
    std::erase_if(sharers_, [](const auto& earlier) { return earlier.expired(); });
    sharers_.push_back(std::move(sharer));
    has_sharers_ = true;
  }

  /// Takes over the version, label and purpose of the storage that this one replaces. A move alone
  /// does not count as a write, so an optimizer's master weights stay valid.
  void succeed(Storage& before) {
    account_.set_purpose(before.account_.purpose());
    before.account_.set_purpose(Purpose::other);
    copy_history(before);
  }
  /// Takes the version and label of a storage whose values this one holds. Both keep their purpose.
  void copy_history(const Storage& source) {
    version_.store(source.version(), std::memory_order_relaxed);
    label = source.label;
    dependent_write = source.dependent_write;
  }

  /// The name of the parameter or buffer that lives here, for messages.
  std::string label;
  std::weak_ptr<StorageObserver> observer;
  /// The observer's own number for this storage, if it watches several.
  int observer_index = 0;
  /// The latest write that an abort could void. Overwriting the whole block clears it.
  std::optional<DependentWrite> dependent_write;
  /// The writes that have changed a sharding, and how many there have been. The log is opaque here:
  /// see sharding/writes.hpp.
  std::shared_ptr<void> write_log;
  std::size_t logged_writes = 0;
  const std::uint64_t epoch = storage_epoch().load(std::memory_order_relaxed);

 private:
  /// A sharer whose copy throws stays listed, so that no write can follow without that copy.
  void make_copies() {
    if (!has_sharers_) return;
    const std::lock_guard lock(sharers_mutex_);
    for (; !sharers_.empty(); sharers_.pop_back()) {
      if (const std::shared_ptr<CopyOnWrite> sharer = sharers_.back().lock()) sharer->copy();
    }
    has_sharers_ = false;
  }

  Device device_;
  void* data_;
  std::size_t bytes_;
  Allocator* allocator_ = nullptr;
  BlockAccount account_;
  std::function<void(void*)> on_release_;
  std::atomic<std::uint64_t> version_{0};
  std::atomic<const char*> last_writer_{nullptr};
  std::atomic<bool> exposed_{false};
  std::atomic<bool> has_sharers_{false};  ///< Spares most writes the lock.
  std::mutex sharers_mutex_;
  std::vector<std::weak_ptr<CopyOnWrite>> sharers_;
};

}  // namespace detail
}  // namespace lockstep
