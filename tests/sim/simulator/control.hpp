#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

// What tests and benchmarks can ask of the simulator. It reads these variables once, as it does
// those in card.hpp:
//   LOCKSTEP_SIM_GPUS      how many GPUs the machine has (4), before CUDA_VISIBLE_DEVICES applies
//   LOCKSTEP_SIM_SCHEDULE  "needed" (the default), "others", or a number that seeds "shuffled"
namespace lockstep::sim {

int gpu_count();

/// Work runs only when the host waits for it, in one of these orders. All respect events.
enum class Order : std::uint8_t {
  needed,    ///< Only what the wait depends on, each part as late as it can be.
  others,    ///< Every other stream runs as far ahead as it can.
  shuffled,  ///< Streams overtake by priorities that are drawn anew for each wait.
};

struct Schedule {
  Order order = Order::needed;
  std::uint32_t seed = 0;
};

/// Returns the schedule that it replaces.
Schedule set_schedule(Schedule schedule);

/// Runs all work that can run, without counting as a synchronisation.
void drain();

/// Queues a kernel that holds a `cudaStream_t` until `end_endless_kernels`, as one in a loop would.
void launch_endless_kernel(void* stream);
void end_endless_kernels();

// A violation is a breach of the vendors' rules: what on a GPU is an error, a hang or undefined.

using ViolationHandler = std::function<void(const std::string& message)>;
/// Returns the handler that it replaces. The first one prints the message and aborts.
ViolationHandler set_violation_handler(ViolationHandler handler);

/// What is to go wrong. Counting starts at `set_faults`.
struct Faults {
  /// A vendor function, such as "cudaMalloc", whose calls fail from the `nth` on, `times` in a row.
  /// Also "block", a request to the back end's caching allocator, and "asynchronous NCCL error".
  std::string failing_call{};
  std::int64_t nth = 1;
  std::int64_t times = 1;
  /// A vendor function that does not return while these faults are set. "ncclCommAbort" still
  /// raises its flag first, and "ncclGroupEnd" holds only groups of collectives.
  std::string blocking_call{};
  /// A peer never answers in this collective, or in any after it. The first is 1.
  std::int64_t silent_from_collective = 0;
  /// A peer never answers while a communicator starts.
  bool silent_at_start = false;
  /// How long NCCL takes, on the host, to start a communicator and to queue each collective.
  std::chrono::milliseconds nccl_delay{0};
  /// The GPU that receives garbage, with no error, from other GPUs' copies or collectives.
  int garbled_copies_to = -1;
  int garbled_collectives_to = -1;
  /// Smaller transfers than this arrive whole.
  std::size_t least_garbled_bytes = 0;
  /// cuBLASLt finds no algorithm for a product with a bias or a ReLU.
  bool refuses_epilogues = false;
  /// Each matrix product in a cuDNN graph leaves its last row zero, with no error.
  bool drops_rows_in_cudnn = false;
  /// Kernels, the vendors' too, are checked, counted and traced, but do nothing.
  bool skips_kernels = false;
  /// Copies, memsets and collectives write nothing to the memory of `AddressesOnly`.
  bool skips_transfers = false;
  /// Runs between the launches of one NCCL group, where other threads' calls can land.
  std::function<void()> between_launches{};
  /// How long a collective may wait for another thread to issue it before that is a deadlock.
  std::chrono::milliseconds patience{10'000};
};

void set_faults(Faults faults);
/// How many calls and collectives the present faults have struck.
std::int64_t faults_struck();

struct Counters {
  std::int64_t launches = 0;  ///< Kernels, and executions of cuDNN and cuBLASLt.
  std::int64_t collectives = 0;
  std::int64_t memory_traffic = 0;  ///< That of all `Queued` work, and of memsets.
  std::int64_t bytes_uploaded = 0;
  std::int64_t bytes_downloaded = 0;
  std::int64_t bytes_between_peers = 0;
  std::int64_t bytes_in_collectives = 0;  ///< One rank's larger buffer for each.
  std::int64_t raw_allocations = 0;       ///< Of device memory and pinned memory.
  std::int64_t raw_frees = 0;
  std::int64_t device_synchronizations = 0;
  std::int64_t host_waits = 0;  ///< Waits, blocking or polled, that found work unfinished.
  std::int64_t plans_built = 0;
  std::int64_t nccl_threads = 0;  ///< NCCL starts one for each non-blocking group.
};

/// Since the last reset.
Counters counters();
void reset_counters();

/// What exists now on one GPU.
struct Resources {
  std::size_t bytes = 0;
  int streams = 0;
  int events = 0;
  int communicators = 0;
  bool has_context = false;  ///< It was made current or used, which on a card takes memory.

  bool operator==(const Resources&) const = default;
};

Resources resources(int gpu);

/// One piece of work, as the host queued it.
struct Queued {
  enum class Kind : std::uint8_t { kernel, library, copy, collective };

  Kind kind = Kind::kernel;
  std::string name{};
  int gpu = 0;
  const void* stream = nullptr;
  std::int64_t blocks = 0;
  std::size_t bytes = 0;
  /// The bytes of device memory that it reads plus those that it writes, with each operand counted
  /// once. It is unknown for a collective, and for a kernel that kernel_traffic.hpp leaves out.
  std::optional<std::int64_t> memory_traffic{};
  std::thread::id thread = std::this_thread::get_id();
};

/// Runs `action`, and returns the work that all threads queued meanwhile, in order.
std::vector<Queued> trace(const std::function<void()>& action);

}  // namespace lockstep::sim
