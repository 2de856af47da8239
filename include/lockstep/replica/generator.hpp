#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/replica/replay.hpp"

namespace lockstep {
namespace detail {

/// A default seed that living loaders use: see data/default_seed.hpp.
struct SeedInUse {
  SeedInUse(std::uint64_t value, std::int64_t sample_count, int process_count)
      : seed(value), samples(sample_count), processes(process_count) {}

  const std::uint64_t seed;
  const std::int64_t samples;
  const int processes;
  /// Set when one of those loaders is destroyed. No new loader takes the seed after that.
  std::atomic<bool> is_spent{false};
};

/// A counter-based generator: the seed and the number of a draw determine its values.
struct Generator {
  explicit Generator(RandomState state)
      : seed(state.seed), count(state.count), loaders(state.loaders) {}

  const std::uint64_t seed;
  std::atomic<std::uint64_t> count;
  /// Guards changes to the two members that follow.
  std::mutex mutex;
  std::atomic<std::uint64_t> loaders;
  std::vector<std::shared_ptr<SeedInUse>> seeds_in_use;
};

/// Finds a thread's generator. A thread that has called `manual_seed` keeps its own, so that two
/// threads can each repeat a run. Other threads share the one seeded last.
class LOCKSTEP_VISIBLE Generators {
 public:
  /// While it lives, this thread draws from `state`, and leaves every other generator as it is.
  class Scope {
   public:
    explicit Scope(RandomState state)
        : before_(std::exchange(own(), std::make_shared<Generator>(state))) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { own() = std::move(before_); }

   private:
    std::shared_ptr<Generator> before_;
  };

  static std::shared_ptr<Generator> current() {
    if (own() != nullptr) return own();
    const std::lock_guard lock(shared().mutex);
    return shared().latest;
  }

  static void restart(RandomState state) {
    own() = std::make_shared<Generator>(state);
    const std::lock_guard lock(shared().mutex);
    shared().latest = own();
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::shared_ptr<Generator> latest = std::make_shared<Generator>(RandomState{});
  };
  static Shared& shared() {
    static auto* const state = new Shared;
    return *state;
  }
  static std::shared_ptr<Generator>& own() {
    static thread_local std::shared_ptr<Generator> generator;
    return generator;
  }
};

inline RandomState random_state() {
  if (const Replica* replica = context().replica) return replica->random;
  const std::shared_ptr<Generator> generator = Generators::current();
  return {generator->seed, generator->count.load(), generator->loaders.load()};
}

inline void set_random_state(RandomState state) {
  if (context().replica != nullptr) {
    fail("manual_seed: called inside a replica, which draws from its caller's generator; seed ",
         "before the call");
  }
  if (!is_recomputing()) Generators::restart(state);
}

/// Returns the state for one draw, and counts that draw. A replica counts in its own copy of the
/// caller's state, so all replicas number their draws as one device would.
inline RandomState take_new_draw() {
  if (Replica* replica = context().replica) {
    if (replica->updates_shards) {
      fail("step: a sharded optimizer's function draws random numbers, so every shard would get ",
           "the same ones; leave out .sharded and .is_elementwise");
    }
    return {replica->random.seed, replica->random.count++};
  }
  const std::shared_ptr<Generator> generator = Generators::current();
  return {generator->seed, generator->count++};
}

/// Does the same, except that a rerun gets the first run's draw and counts none.
inline RandomState take_draw() {
  Replay* replay = context().replay;
  if (replay == nullptr) return take_new_draw();
  const RandomState state = replay->is_rerun ? RandomState{} : take_new_draw();
  const std::uint64_t seed = replay->replayed(state.seed);
  return {seed, replay->replayed(state.count)};
}

/// Counts draws that replicas made on this thread's behalf.
inline void skip_draws(std::uint64_t draws) {
  if (draws > 0) Generators::current()->count += draws;
}

}  // namespace detail

/// Restarts the random numbers of this thread, and of every thread that has not seeded its own.
/// Without it the seed is 0. Under MPI, `manual_seed(seed + world.rank())` gives each process a
/// stream of its own for what it draws outside `run`.
inline void manual_seed(std::uint64_t seed) { detail::set_random_state({seed, 0}); }

}  // namespace lockstep
