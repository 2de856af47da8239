#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "lockstep/backend/kernels.hpp"
#include "lockstep/core/aborts.hpp"
#include "lockstep/core/deadline.hpp"
#include "lockstep/core/device.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// One device: its memory, and work that takes effect in the order it was given. Any thread may
/// call it, and finds its own current CUDA device unchanged afterwards.
class Queue : public Kernels, public Allocator {
 public:
  virtual MemoryStats memory_stats() = 0;
  virtual void reset_peak_memory() = 0;
  /// Past `bytes` of reserved memory, allocation fails as if the device were full.
  virtual void set_memory_limit(std::size_t bytes) = 0;

  /// From host memory, which may be reused on return. Pinned memory is read later instead: see
  /// `Allocator::before_write`.
  virtual void upload(void* to, const void* host, std::size_t bytes) = 0;
  /// To host memory; waits as `synchronize` does.
  virtual void download(void* host, const void* from, std::size_t bytes) = 0;
  /// From another device of this back end, in order with the work of both.
  virtual void copy_from(void* to, Queue& source, const void* from, std::size_t bytes) = 0;
  /// As `copy_from`, but the source's later work does not wait for the copy. The caller keeps the
  /// memory until `source.join_copies()`, and writes to it only after `before_write`.
  virtual void start_copy_from(void* to, Queue& source, const void* from, std::size_t bytes) {
    copy_from(to, source, from, bytes);
  }
  /// Orders later work after the copies that have been started from this device.
  virtual void join_copies() {}
  /// Waits, with a deadline, for the work given so far. Then throws, once, a fault recorded by this
  /// device or by one that has sent it data.
  virtual void synchronize() = 0;

  /// Whether faults surface later than the call that caused them.
  virtual bool defers_faults() const = 0;
  /// Sets the float at `flag` to 1 if a fault or an abort that has not been thrown precedes this
  /// call, else 0.
  virtual void read_fault(float* flag) = 0;

  /// Throws `DeviceError` for an abort that has reached this device, if it came after `since` or no
  /// caller has been told of it. It does not wait for queued work.
  virtual void throw_if_aborted(AbortNumber /*since*/) {}
  /// The latest abort that has reached this device and that a caller has been told of.
  virtual AbortNumber last_reported_abort() const { return 0; }
  /// If an abort after `since` has reached this device, the time of issue from which it voided
  /// work.
  virtual std::optional<Clock::time_point> void_from(AbortNumber /*since*/) { return std::nullopt; }

  /// The `cudaStream_t` that the work runs on; null on the CPU.
  virtual void* native_stream() = 0;

  /// Precedes work on memory of the user's. Throws `DeviceError` if this device cannot reach it,
  /// and otherwise orders later work after that of `writer`, a `cudaStream_t`.
  virtual void borrow(const void* data, void* writer) = 0;
  /// Precedes giving such memory back. Waits as `synchronize` does, but leaves faults and failures
  /// to the next wait. Returns false if the work may still be running.
  virtual bool finish_work() noexcept = 0;
};

enum class Overlap : std::uint8_t {
  no,   ///< Later work on the queues sees the result.
  yes,  ///< The queues run on; the buffers are not to be touched or freed until `wait`.
};

/// Collectives among distinct devices of one back end. One thread issues each for all devices, with
/// a dense view of equal size and type for each, in the order given to `connect`. A collective
/// follows the work already queued. If it has not ended `timeout` after its issue, the communicator
/// is broken, and the next wait for one of the devices throws `DeviceError`.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Sums reals or int64_t in place, leaving the same bits everywhere.
  virtual void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds timeout) = 0;
  virtual void broadcast(std::span<const View> buffers, int root, Seconds timeout) = 0;
  /// Copies every rank's input, bit for bit, into that rank's block of every output. An output is
  /// one block of an input's size for each rank of the communicator, in rank order. An input may be
  /// its own block of its output, but must not otherwise share memory with it.
  virtual void all_gather(std::span<const View> outputs, std::span<const View> inputs,
                          Seconds timeout) = 0;
  /// Sums the inputs, of reals or int64_t, and leaves each rank's block of the sum in its output.
  /// An input is one block of an output's size for each rank of the communicator, in rank order. An
  /// output may be its own block of its input, but must not otherwise share memory with it. On the
  /// CPU the sums have the bits that `all_reduce` would give; NCCL may add in another order.
  virtual void reduce_scatter(std::span<const View> outputs, std::span<const View> inputs,
                              Seconds timeout) = 0;
  /// Lends the calling thread to the overlapping collectives, where those are the host's work. Any
  /// number of threads may call it at once.
  virtual void assist() {}
  /// Orders later work on the queues after every collective issued so far.
  virtual void wait() = 0;
  /// A broken communicator has been aborted; it refuses collectives, and is to be replaced.
  virtual bool is_broken() const = 0;
  /// Throws the error that broke it.
  virtual void throw_if_broken() const {}
  /// Breaks it, and releases devices that wait in its collectives. The caller reports `reason`.
  virtual void abort(const std::string& /*reason*/) {}
};

/// What a GPU's communicator gets at least, to start and to link its ranks. NCCL can take many
/// seconds for that, whatever deadline suits a step.
inline constexpr Seconds least_start_timeout{120};

/// Dates points in the work of a device that runs behind the host. For one thread at a time.
class Timer {
 public:
  enum class Moment : std::uint8_t {
    after_work,         ///< The queue has done what it was given so far.
    before_collective,  ///< A collective that is issued next can start.
    after_collective,   ///< The collectives issued so far have ended.
  };

  virtual ~Timer() = default;

  /// Returns at once, with a number for `read`.
  virtual std::size_t stamp(Moment moment) = 0;
  /// Waits for the device, with a deadline. No stamp may follow.
  virtual Clock::time_point read(std::size_t number) = 0;
};

/// One process's place in a communicator that spans several.
struct Membership {
  std::string unique_id{};  ///< From `Backend::new_unique_id` on one of them.
  int first_rank = 0;       ///< Of this process's devices, which are numbered in order.
  int ranks = 0;            ///< Of all processes.
  /// `ProcessGroupImpl::broadcast_abort`, for after an abort. Empty if there are no other
  /// processes.
  std::function<std::string(const std::string& report)> broadcast_abort{};
};

/// All devices of one kind. Made on first use, and never destroyed.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The devices that "auto" would use: GPUs, or this process's cores.
  virtual int device_count() = 0;
  /// Lines for `describe()`: versions and devices, or why there are none.
  virtual std::string describe() = 0;
  /// Throws `DeviceError`, with the reason, if there is no such device.
  virtual Queue& queue(int index) = 0;
  virtual std::unique_ptr<Communicator> connect(std::span<const Device> devices,
                                                Seconds timeout) = 0;
  /// Of every device that has been used; starts no other.
  virtual void empty_cache() = 0;
  /// Host memory that uploads without staging; null if the back end has no use for it.
  virtual Allocator* pinned_allocator() = 0;

  /// Returns when the collectives that are past their deadlines now have been aborted.
  virtual void enforce_deadlines() {}

  /// Null if work ends before the call that gives it returns.
  virtual std::unique_ptr<Timer> new_timer(int /*index*/) { return nullptr; }
  /// A named stretch of the calling thread's time, for the vendor's profiler.
  virtual void push_range(const char* /*name*/) noexcept {}
  virtual void pop_range() noexcept {}

  // For a back end that links processes itself. The CPU's leaves that to `ProcessGroupImpl`.

  /// A name that is the device's in every process, whatever its index there. Starts no device.
  virtual std::string identify(int /*index*/) { return {}; }
  virtual std::string new_unique_id() { return {}; }
  /// As `connect`, together with the other holders of the ticket. Roots count over all of them.
  virtual std::unique_ptr<Communicator> init_rank(std::span<const Device> /*devices*/,
                                                  const Membership& /*membership*/,
                                                  Seconds /*timeout*/) {
    return nullptr;
  }
};

}  // namespace lockstep::detail
