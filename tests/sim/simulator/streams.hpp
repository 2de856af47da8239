#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::sim {

struct Stream;

/// A place in a stream: after its first `position` pieces of work. Without a stream, the past.
struct Point {
  Stream* stream = nullptr;
  std::uint64_t position = 0;

  bool is_reached() const;
};

/// Work that several streams do together. It holds each of them until all have arrived.
struct Rendezvous {
  std::vector<std::optional<Point>> arrivals;  ///< By rank; empty until the host issues it there.
  std::vector<bool> is_aborted;                ///< By rank: it leaves without a result.
  bool is_silenced = false;
  bool is_done = false;
  std::chrono::steady_clock::time_point first_issued = std::chrono::steady_clock::now();
  std::function<void()> run;
  /// With ranks in other processes: sends them the terms of this one's, and asks for theirs.
  std::function<bool()> has_remote_terms = [] { return true; };

  bool is_issued_everywhere() const;
};

struct Work {
  std::string name{};
  std::function<void()> run{};
  Point after{};
  std::shared_ptr<Rendezvous> rendezvous{};
  int rank = 0;
  bool is_endless = false;
};

using Date = std::shared_ptr<std::chrono::steady_clock::time_point>;

struct Stream {
  int device = 0;
  std::deque<Work> queue;
  std::uint64_t finished = 0;
  std::uint32_t priority = 0;
  bool is_awaited = false;
  int polls = 0;
  std::deque<std::pair<std::uint64_t, Date>> dates;  ///< To be set on reaching these positions.

  Point end() { return {.stream = this, .position = finished + queue.size()}; }
};

cudaStream_t create_stream(int device);
/// Its queued work still runs.
void destroy_stream(cudaStream_t handle);
Stream& stream_of(cudaStream_t handle);
/// For work that needs its stream to be on `device`.
Stream& stream_on(int device, cudaStream_t handle);

void enqueue(Stream& stream, Work work);
/// Gets the host's time at which the work queued so far has run.
Date date_of_end(Stream& stream);

/// A query. It says no a few times before it runs any work, so that one look hides no missing
/// wait, while a loop of them gets its answer. `polls` is the count so far. Once a collective has
/// been queued for longer than a GPU would need, the first look gets the answer.
bool poll(Point point, int& polls);
/// A blocking wait: one that could never end is a violation.
void wait_for(Point point);
void wait_for_device(int device);
void run_all_that_can_run();
/// Runs the work that a collective waits for, though the host has not asked for it.
void approach(const std::shared_ptr<Rendezvous>& rendezvous);

/// Waits for a GPU's work so far, for as long as that takes, which may be for ever.
void block_until_idle(int device);
/// For a call that may wait for its GPU. It runs no work, which would hide missing waits, and so
/// blocks only behind an endless kernel or a collective that has lost a peer.
void block_while_stuck(int device);
/// Likewise, while it holds the lock of the GPU's context, as a kernel's first launch does.
void lock_context_while_stuck(int device);
bool is_context_locked(int device);

/// For calls that wait on every GPU while they hold the driver's lock, which a late peer needs.
void require_no_collective_waits();
/// For calls that may do the same on one GPU, while a collective is only partly issued.
void require_no_half_issued_collective(int device);

}  // namespace lockstep::sim
