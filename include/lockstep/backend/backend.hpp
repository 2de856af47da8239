#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/backend/kernels.hpp"
#include "lockstep/backend/memory_summary.hpp"
#include "lockstep/core/aborts.hpp"
#include "lockstep/core/deadline.hpp"
#include "lockstep/core/device.hpp"
#include "lockstep/core/storage.hpp"

// This folder hides the kinds of device behind a few interfaces. It knows memory, kernels and
// collectives, but nothing of replicas or autograd.
// - A `Backend` stands for all devices of one kind. cpu/ and cuda/ each implement one, and
//   registry.hpp finds it for a `Device`.
// - A `Queue` is one device's memory and ordered work. Its kernels are declared in kernels.hpp, and
//   math/ holds the arithmetic that both back ends compile. array.hpp pairs a view with its
//   storage.
// - A `Communicator` runs collectives among devices: on the host in cpu/, through NCCL in cuda/,
//   and between the CPU devices of several processes in mpi/.
// - A `ProcessGroupImpl` (process_group.hpp) carries host messages between processes.
//
// A CPU queue does its work before the call returns. A GPU queue only enqueues it on a stream, so
// faults and aborts are thrown by a later call that waits for the device.
namespace lockstep::detail {

/// One device's memory, and its work, which takes effect in the order of the calls. Any thread may
/// call a queue, and the call leaves that thread's current CUDA device unchanged.
class Queue : public Kernels, public Allocator {
 public:
  virtual MemoryStats memory_stats() = 0;
  virtual MemorySummary memory_summary() = 0;
  virtual void reset_peak_memory() = 0;
  /// Makes allocation fail, as if the device were full, once it would reserve more than `bytes`.
  virtual void set_memory_limit(std::size_t bytes) = 0;

  /// Copies from host memory, which the caller may reuse on return. The exception is pinned memory,
  /// which the device reads later: call `Allocator::before_write` before changing it.
  virtual void upload(void* to, const void* host, std::size_t bytes) = 0;
  /// Copies to host memory. It waits, and throws faults, as `synchronize` does.
  virtual void download(void* host, const void* from, std::size_t bytes) = 0;
  /// Copies from another device of this back end, after the earlier work of both devices. The
  /// source's later work does not wait for the copy. So the caller must keep `from` alive until
  /// `source.join_copies()`, and call `before_write` before changing it.
  virtual void start_copy_from(void* to, Queue& source, const void* from, std::size_t bytes) = 0;
  /// Orders this queue's later work after the copies that were started with it as their source.
  virtual void join_copies() {}
  /// Waits, with a deadline, for the work queued so far. Then it throws any fault that was recorded
  /// by this device or by a device that has sent it data. Each fault is thrown once.
  virtual void synchronize() = 0;

  /// Returns whether a fault is thrown by a later wait, and not by the call that caused it.
  virtual bool defers_faults() const = 0;
  /// Queues a write to the device float at `flag`: 1 if a fault or an abort that has not been
  /// thrown precedes this call, and 0 otherwise. The host does not wait.
  virtual void read_fault(float* flag) = 0;

  /// Throws `DeviceError` for an abort that has reached this device, if that abort came after
  /// `since` or has not been reported to any caller. It does not wait for queued work.
  virtual void throw_if_aborted(AbortNumber /*since*/) {}
  /// Returns the latest abort that has reached this device and has been reported to a caller.
  virtual AbortNumber last_reported_abort() const { return 0; }
  /// If an abort after `since` has reached this device, returns when the oldest collective that it
  /// cut short was issued. Work issued from that time on may have run on wrong data.
  virtual std::optional<Clock::time_point> void_from(AbortNumber /*since*/) { return std::nullopt; }

  /// Returns the `cudaStream_t` that the work runs on, or null on the CPU.
  virtual void* native_stream() = 0;

  /// Must be called before work on memory that the user owns. Throws `DeviceError` if this device
  /// cannot reach `data`. Otherwise it orders later work after the work of `writer`, a
  /// `cudaStream_t`.
  virtual void borrow(const char* operation, const void* data, void* writer) = 0;
  /// Orders the later work of `reader`, a `cudaStream_t`, after the work queued so far.
  virtual void lend(void* reader) = 0;
  /// Must be called before borrowed memory goes back to the user. Waits as `synchronize` does, but
  /// leaves faults and failures for the next wait to throw. Returns false if the work may still be
  /// running.
  virtual bool finish_work() noexcept = 0;
};

/// Whether the queues' later work may run at the same time as a collective.
enum class Overlap : std::uint8_t {
  no,   ///< Later work on the queues sees the result.
  yes,  ///< The queues run on. Do not use or free the buffers until `Communicator::wait`.
};

/// Memory that rank `root` has, and that all other ranks are to get.
struct Piece {
  int root;
  std::vector<View> buffers;  ///< A flat view, not empty, for each of this process's devices.
};

/// Runs collectives among distinct devices of one back end. Each device is a rank, numbered in the
/// order given to `connect`; across processes, the ranks of process 0 come first.
///
/// One thread issues a collective for all of this process's devices, and passes one dense view for
/// each, all of one size and type. The collective starts after the work already on their queues,
/// and unless it is given `Overlap::yes`, their later work waits for it. If it has not ended
/// `timeout` after it was issued, the communicator is broken, and the next wait for any of the
/// devices throws `DeviceError`.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Sums reals or int64_t in place, and leaves the same bits on every rank.
  virtual void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds timeout) = 0;
  /// Copies the buffer of rank `root`, of any type, to every other rank.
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
  /// Does what `reduce_scatter` does where each of `blocks` is its rank's block of its buffer. It
  /// sends half the bytes of an all-reduce, and leaves the other blocks with no meaning.
  virtual void reduce_scatter_in_place(std::span<const View> blocks, std::span<const View> buffers,
                                       Overlap /*overlap*/, Seconds timeout) {
    reduce_scatter(blocks, buffers, timeout);
  }
  /// An all-gather in place, of pieces that have any sizes and lie anywhere in memory.
  virtual void all_gather_pieces(std::span<const Piece> pieces, Seconds timeout) {
    for (const Piece& piece : pieces) broadcast(piece.buffers, piece.root, timeout);
  }
  /// Does part of the pending `Overlap::yes` collectives on the calling thread, in a back end where
  /// the host does that work. Any number of threads may call it at once. A thread that works for
  /// one device gives that device's `rank`, and starts with the sums which that device will read.
  virtual void assist(int /*rank*/) {}
  /// Orders later work on the queues after every collective issued so far. On GPUs the host does
  /// not wait.
  virtual void wait() = 0;
  /// Returns whether the communicator has been aborted. If so, it refuses collectives and must be
  /// replaced.
  virtual bool is_broken() const = 0;
  /// Throws the error that broke the communicator, if any did.
  virtual void throw_if_broken() const {}
  /// Breaks the communicator, and releases the devices that wait in its collectives. The caller is
  /// responsible for reporting `reason`.
  virtual void abort(const std::string& /*reason*/) {}
};

/// The least time that a communicator of GPUs gets to start and to connect its ranks. NCCL can take
/// many seconds for that, however short a deadline suits a training step.
inline constexpr Seconds least_start_timeout{120};

/// Measures, on the host's clock, when an asynchronous device reaches points in its work. Only one
/// thread may use a timer at a time.
class Timer {
 public:
  enum class Moment : std::uint8_t {
    after_work,         ///< The queue has done what it was given so far.
    before_collective,  ///< A collective that is issued next can start.
    after_collective,   ///< The collectives issued so far have ended.
  };

  virtual ~Timer() = default;

  /// Records a timestamp without waiting for the device, and returns its number for `read`.
  virtual std::size_t stamp(Moment moment) = 0;
  /// Waits, with a deadline, until the device has reached a timestamp, and returns its time.
  /// `stamp` must not be called after this.
  virtual Clock::time_point read(std::size_t number) = 0;
};

/// Where one process's ranks lie in a communicator that may span several processes.
struct Membership {
  std::string unique_id{};  ///< Made by one process, with `Backend::new_unique_id`.
  int first_rank = 0;       ///< The rank of this process's first device; the rest follow in order.
  int ranks = 0;            ///< The number of ranks in all processes together.
  /// Calls `ProcessGroupImpl::broadcast_abort` after an abort. It is empty if there are no other
  /// processes.
  std::function<std::string(const std::string& report)> broadcast_abort{};
};

/// All devices of one kind. A back end is made on first use, and never destroyed.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Returns how many devices "auto" would use: the GPUs, or this process's cores.
  virtual int device_count() = 0;
  /// Returns lines for the public `describe()`: versions and devices, or why there are no devices.
  virtual std::string describe() = 0;
  /// Throws `DeviceError`, with the reason, if there is no such device.
  virtual Queue& queue(int index) = 0;
  /// Starts a communicator among distinct devices of this process.
  virtual std::unique_ptr<Communicator> connect(std::span<const Device> devices,
                                                Seconds timeout) = 0;
  /// Frees the cached memory of every device that has been used, and starts no other device.
  virtual void empty_cache() = 0;
  /// Returns the allocator of host memory that uploads without staging, or null if the back end has
  /// no use for such memory.
  virtual Allocator* pinned_allocator() = 0;

  /// Returns once every collective that is past its deadline at this call has been aborted.
  virtual void enforce_deadlines() {}

  /// Returns null for a device whose work ends before the call that queues it returns.
  virtual std::unique_ptr<Timer> new_timer(int /*index*/) { return nullptr; }
  /// Opens a named range on the calling thread, which the vendor's profiler shows.
  virtual void push_range(const char* /*name*/) noexcept {}
  virtual void pop_range() noexcept {}

  // The rest is for a back end that connects processes itself, as NCCL does. The CPU back end
  // leaves that to `ProcessGroupImpl::connect`.

  /// Returns a name for the device that is the same in every process, whatever its index there. It
  /// does not start the device.
  virtual std::string identify(int /*index*/) { return {}; }
  /// Returns the id by which the processes of a new communicator find each other.
  virtual std::string new_unique_id() { return {}; }
  /// Like `connect`, but together with the other processes that pass the same unique id. Ranks, and
  /// so a broadcast's root, count over all of those processes.
  virtual std::unique_ptr<Communicator> init_rank(std::span<const Device> /*devices*/,
                                                  const Membership& /*membership*/,
                                                  Seconds /*timeout*/) {
    return nullptr;
  }
};

}  // namespace lockstep::detail
