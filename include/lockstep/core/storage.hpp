#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/core/aborts.hpp"
#include "lockstep/core/deadline.hpp"
#include "lockstep/core/device.hpp"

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

/// A source of memory. Any thread may call it, and it is never destroyed.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// `bytes` is not zero. Blocks are aligned to 64 bytes on the host and 256 on a GPU.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Work that uses the block may still be queued on its device.
  virtual void release(void* block, std::size_t bytes) noexcept = 0;
  /// Orders a write in place after the copies to other devices that still read the block.
  virtual void before_write(void* /*block*/) {}
};

struct ReplicatedStorage;

/// A write whose values may have come through a collective that had yet to run.
struct DependentWrite {
  Device device;
  AbortNumber last_abort;  ///< From before that collective.
  Clock::time_point issued;
};

/// A block of one device's memory, shared by all views of it.
class Storage {
 public:
  Storage(Device device, Allocator& allocator, std::size_t bytes)
      : device_(device),
        data_(bytes > 0 ? allocator.allocate(bytes) : nullptr),
        bytes_(bytes),
        allocator_(&allocator) {}

  /// Memory that someone else owns. `on_release` may be empty.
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

  /// Counts writes in place, so that backward can tell whether what it saved has changed.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void begin_write() {
    await_readers();
    version_.fetch_add(1, std::memory_order_relaxed);
  }

  /// Whether a pointer has been handed out, through which writes go uncounted.
  bool is_exposed() const { return is_borrowed() || exposed_.load(std::memory_order_relaxed); }
  void expose() {
    if (device_.is_cuda()) await_readers();
    exposed_.store(true, std::memory_order_relaxed);
  }

  /// Continues the history of the block that this one replaces. A move alone is no write, so an
  /// optimizer's master weights stay valid.
  void succeed(const Storage& before) {
    version_.store(before.version(), std::memory_order_relaxed);
    label = before.label;
    dependent_write = before.dependent_write;
  }

  /// The name of the parameter or buffer that lives here, for messages.
  std::string label;
  /// The blocks on other replicas that must hold the same values, if there are any.
  std::weak_ptr<ReplicatedStorage> mirrors;
  /// This block's place among them.
  int mirror_rank = 0;
  /// The latest write here that an abort could void, since the block was last overwritten whole.
  std::optional<DependentWrite> dependent_write;

 private:
  void await_readers() {
    if (allocator_ != nullptr && data_ != nullptr) allocator_->before_write(data_);
  }

  Device device_;
  void* data_;
  std::size_t bytes_;
  Allocator* allocator_ = nullptr;
  std::function<void(void*)> on_release_;
  std::atomic<std::uint64_t> version_{0};
  std::atomic<bool> exposed_{false};
};

}  // namespace detail
}  // namespace lockstep
