#include "streams.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "machine.hpp"
#include "memory.hpp"

namespace lockstep::sim {
namespace {

struct Streams {
  std::deque<Stream> all;  // Events may outlive their stream, so none is ever removed.
  std::map<cudaStream_t, Stream*> live;
  std::vector<Stream*> busy;
  std::multiset<int> locked_contexts;
};

Streams& streams() { return immortal<Streams>(); }

enum class Outcome : std::uint8_t { reached, silenced, not_issued, endless, cycle };

/// The rendezvous that `work` still has to wait for, if any.
Rendezvous* pending_rendezvous(const Work& work) {
  Rendezvous* rendezvous = work.rendezvous.get();
  const bool passes = rendezvous == nullptr || rendezvous->is_done ||
                      rendezvous->is_aborted[static_cast<std::size_t>(work.rank)];
  return passes ? nullptr : rendezvous;
}

bool has_lost_a_peer(const Rendezvous& rendezvous) {
  return rendezvous.is_silenced || std::ranges::count(rendezvous.is_aborted, true) > 0;
}

bool can_run(const Work& work) {
  const Rendezvous* rendezvous = pending_rendezvous(work);
  if (rendezvous == nullptr) return !work.is_endless && work.after.is_reached();
  return !has_lost_a_peer(*rendezvous) &&
         std::ranges::all_of(rendezvous->arrivals,
                             [](const auto& point) { return point && point->is_reached(); }) &&
         rendezvous->has_remote_terms();
}

void set_dates(Stream& stream) {
  while (!stream.dates.empty() && stream.dates.front().first <= stream.finished) {
    *stream.dates.front().second = std::chrono::steady_clock::now();
    stream.dates.pop_front();
  }
}

void run_next(Stream& stream) {
  const Work work = std::move(stream.queue.front());
  stream.queue.pop_front();
  ++stream.finished;
  if (stream.queue.empty()) std::erase(streams().busy, &stream);
  const DeviceAccess access;
  try {
    if (Rendezvous* rendezvous = pending_rendezvous(work)) {
      rendezvous->is_done = true;
      rendezvous->run();
    } else if (work.run) {
      work.run();
    }
  } catch (const Violation& violation) {
    report(work.name + ": " + violation.what());
  }
  set_dates(stream);
}

/// Runs the streams of at least this priority until none can go on, always the highest first.
void run_streams_from(std::uint32_t least) {
  for (;;) {
    Stream* best = nullptr;
    for (Stream* stream : streams().busy) {
      const bool wins = stream->priority >= (best != nullptr ? best->priority + 1 : least);
      if (wins && !stream->is_awaited && can_run(stream->queue.front())) best = stream;
    }
    if (best == nullptr) return;
    run_next(*best);
  }
}

void let_others_overtake(const Stream& stream) {
  const Order order = machine().schedule.order;
  if (order != Order::needed) run_streams_from(order == Order::others ? 0 : stream.priority + 1);
}

Outcome reach(Point point);

Outcome reach_what_precedes(const Work& work) {
  const Rendezvous* rendezvous = pending_rendezvous(work);
  if (rendezvous == nullptr) return work.is_endless ? Outcome::endless : reach(work.after);
  if (has_lost_a_peer(*rendezvous)) return Outcome::silenced;
  for (const std::optional<Point>& arrival : rendezvous->arrivals) {
    if (!arrival) {
      const auto waited = std::chrono::steady_clock::now() - rendezvous->first_issued;
      return waited < machine().faults.patience ? Outcome::not_issued : Outcome::cycle;
    }
    if (const Outcome outcome = reach(*arrival); outcome != Outcome::reached) return outcome;
  }
  return rendezvous->has_remote_terms() ? Outcome::reached : Outcome::not_issued;
}

Outcome reach(Point point) {
  if (point.is_reached()) return Outcome::reached;
  Stream& stream = *point.stream;
  if (stream.is_awaited) return Outcome::cycle;
  stream.is_awaited = true;
  Outcome outcome = Outcome::reached;
  while (outcome == Outcome::reached && !point.is_reached()) {
    outcome = reach_what_precedes(stream.queue.front());
    let_others_overtake(stream);
    if (outcome == Outcome::reached) run_next(stream);
  }
  stream.is_awaited = false;
  return outcome;
}

/// Frees the streams, so that the test which caused this can end.
[[noreturn]] void deadlock(const char* cause) {
  for (const Stream* stream : streams().busy) {
    for (const Work& work : stream->queue) {
      if (work.rendezvous) work.rendezvous->is_done = true;
    }
  }
  violate("deadlock: ", cause);
}

Outcome drive(Point point) {
  for (Stream* stream : streams().busy) stream->priority = machine().random() % 1024;
  const Outcome outcome = reach(point);
  if (outcome == Outcome::cycle) {
    deadlock("a collective waits for a rank that never issues it, or issues it in another order");
  }
  if (outcome == Outcome::reached) ++machine().counters.host_waits;
  return outcome;
}

template <class Predicate>
bool any_pending_rendezvous(const Predicate& predicate) {
  return std::ranges::any_of(streams().busy, [&](const Stream* stream) {
    return std::ranges::any_of(stream->queue, [&](const Work& work) {
      const Rendezvous* rendezvous = pending_rendezvous(work);
      return rendezvous != nullptr && predicate(*rendezvous, stream->device);
    });
  });
}

/// One that has run for another rank counts too, since this rank's stream has yet to pass it.
bool has_old_collective() {
  const auto long_ago = std::chrono::steady_clock::now() - std::chrono::milliseconds(20);
  return std::ranges::any_of(streams().busy, [long_ago](const Stream* stream) {
    return std::ranges::any_of(stream->queue, [long_ago](const Work& work) {
      return work.rendezvous && work.rendezvous->first_issued < long_ago;
    });
  });
}

bool is_stuck(int device) {
  return std::ranges::any_of(streams().busy, [device](const Stream* stream) {
    return stream->device == device && std::ranges::any_of(stream->queue, [](const Work& work) {
             const Rendezvous* rendezvous = pending_rendezvous(work);
             return work.is_endless || (rendezvous != nullptr && has_lost_a_peer(*rendezvous));
           });
  });
}

std::vector<Point> ends_on(int device) {
  std::vector<Point> ends;
  for (Stream* stream : streams().busy) {
    if (stream->device == device) ends.push_back(stream->end());
  }
  return ends;
}

}  // namespace

void launch_endless_kernel(void* stream) {
  const std::scoped_lock lock(machine().mutex);
  enqueue(stream_of(static_cast<cudaStream_t>(stream)), {.is_endless = true});
}

void end_endless_kernels() {
  const std::scoped_lock lock(machine().mutex);
  for (Stream* stream : streams().busy) {
    for (Work& work : stream->queue) work.is_endless = false;
  }
}

bool Point::is_reached() const { return stream == nullptr || stream->finished >= position; }

bool Rendezvous::is_issued_everywhere() const {
  return std::ranges::all_of(arrivals, [](const auto& point) { return point.has_value(); });
}

cudaStream_t create_stream(int device) {
  Stream& stream = streams().all.emplace_back();
  stream.device = device;
  ++machine().gpus[device].streams;
  auto* handle = reinterpret_cast<cudaStream_t>(&stream);
  streams().live[handle] = &stream;
  return handle;
}

void destroy_stream(cudaStream_t handle) {
  --machine().gpus[stream_of(handle).device].streams;
  streams().live.erase(handle);
}

Stream& stream_of(cudaStream_t handle) {
  require(handle != nullptr, "the default stream is not ordered with non-blocking streams");
  if (handle == cudaStreamLegacy) {  // Named on purpose; no blocking stream exists to join it.
    const int device = current_device();
    Stream*& legacy = immortal<std::map<int, Stream*>>()[device];
    if (legacy == nullptr) legacy = &streams().all.emplace_back();
    legacy->device = device;
    return *legacy;
  }
  const auto found = streams().live.find(handle);
  require(found != streams().live.end(), "the stream does not exist");
  return *found->second;
}

Stream& stream_on(int device, cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  require(stream.device == device, "the stream is on device ", stream.device, ", not on device ",
          device);
  return stream;
}

void enqueue(Stream& stream, Work work) {
  if (stream.queue.empty()) streams().busy.push_back(&stream);
  stream.queue.push_back(std::move(work));
  stream.polls = 0;
}

Date date_of_end(Stream& stream) {
  Date date = std::make_shared<Date::element_type>();
  stream.dates.emplace_back(stream.end().position, date);
  set_dates(stream);
  return date;
}

bool poll(Point point, int& polls) {
  constexpr int refusals = 2;
  if (point.is_reached()) return true;
  return (++polls > refusals || has_old_collective()) && drive(point) == Outcome::reached;
}

void wait_for(Point point) {
  while (!point.is_reached()) {
    const Outcome outcome = drive(point);
    if (outcome == Outcome::silenced) deadlock("it blocks on a collective whose peer is silent");
    if (outcome != Outcome::reached) {
      const Unlocked unlocked;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

void wait_for_device(int device) {
  for (const Point end : ends_on(device)) wait_for(end);
}

void block_until_idle(int device) {
  for (const Point end : ends_on(device)) {
    block_while([end] { return reach(end) != Outcome::reached; });
  }
}

void block_while_stuck(int device) {
  block_while([device] { return is_stuck(device); });
}

void lock_context_while_stuck(int device) {
  const auto held = streams().locked_contexts.insert(device);
  block_while_stuck(device);
  streams().locked_contexts.erase(held);
}

bool is_context_locked(int device) { return streams().locked_contexts.contains(device); }

void run_all_that_can_run() { run_streams_from(0); }

void approach(const std::shared_ptr<Rendezvous>& rendezvous) {
  if (rendezvous->is_issued_everywhere()) reach_what_precedes({.rendezvous = rendezvous});
}

void require_no_collective_waits() {
  if (any_pending_rendezvous([](const Rendezvous& rendezvous, int /*device*/) {
        return has_lost_a_peer(rendezvous) || !rendezvous.is_issued_everywhere();
      })) {
    deadlock("it blocks while a collective waits for a peer");
  }
}

void require_no_half_issued_collective(int device) {
  if (any_pending_rendezvous([device](const Rendezvous& rendezvous, int its_device) {
        return its_device == device && !rendezvous.is_issued_everywhere();
      })) {
    deadlock("it may block while a collective waits for a peer to issue it");
  }
}

}  // namespace lockstep::sim
