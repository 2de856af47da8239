#include "fibers.hpp"

#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <deque>
#include <utility>
#include <vector>

#include "machine.hpp"
#include "memory.hpp"

// Null unless the program has AddressSanitizer, which must be told of each change of stack.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace lockstep::detail::cuda {

/// What the kernels' `extern __shared__` declaration names; one block runs at a time.
alignas(256) unsigned char shared_memory[2 * sim::max_shared_bytes];

}  // namespace lockstep::detail::cuda

namespace lockstep::sim {
namespace {

// Boost's own fiber class cannot tell AddressSanitizer of a switch, unless it uses ucontext, which
// is thirty times slower.
namespace context = boost::context::detail;

using detail::cuda::shared_memory;

constexpr std::size_t stack_bytes = std::size_t{128} * 1024;
constexpr int warp_lanes = 32;

/// A stack. It runs one thread after another, and is tied up only by a thread that waits.
struct Fiber {
  context::fcontext_t resume_at = nullptr;
  void* stack = nullptr;
};

struct Thread {
  enum class State : std::uint8_t { unstarted, ready, at_warp, at_block, finished };

  State state = State::unstarted;
  unsigned site = 0;
  uint3 index{};
  Fiber* fiber = nullptr;
};

/// The threads of the block that is running.
struct RunningBlock {
  std::vector<Thread> threads;
  bool downwards = false;
  int first_of_warp = 0;
  int turn = 0;  // How many lanes of the warp have had theirs in this round.
  int running = 0;
  // A lane may bring its next value before a later lane has read the last ones.
  std::array<std::uint64_t, warp_lanes> brought{};
  std::array<std::uint64_t, warp_lanes> exchanged{};

  int lanes() const {
    return std::min(warp_lanes, static_cast<int>(threads.size()) - first_of_warp);
  }
  int thread_in_turn() const { return first_of_warp + (downwards ? lanes() - 1 - turn : turn); }
};

struct Runner : RunningBlock {
  const Kernel* kernel = nullptr;
  std::size_t shared_bytes = 0;
  std::uint64_t next_block = 0;
  std::uint64_t draw = 0;  // Its bits choose the launch's orders.
  bool saw_partial_mask = false;
  bool may_stall = false;
  bool is_stalling = false;

  std::deque<Fiber> fibers;
  std::vector<Fiber*> idle;
  context::fcontext_t scheduler = nullptr;
  const void* scheduler_stack = nullptr;
  std::size_t scheduler_stack_bytes = 0;
};

Runner& runner() { return immortal<Runner>(); }

void enter_fiber(void* fake_stack, context::transfer_t from) {
  Runner& run = runner();
  run.scheduler = from.fctx;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack, &run.scheduler_stack, &run.scheduler_stack_bytes);
  }
}

void yield_to_scheduler() {
  const Runner& run = runner();
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, run.scheduler_stack, run.scheduler_stack_bytes);
  }
  const context::transfer_t from = context::jump_fcontext(run.scheduler, nullptr);
  enter_fiber(fake_stack, from);
}

void resume(Fiber& fiber) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, fiber.stack, stack_bytes);
  }
  fiber.resume_at = context::jump_fcontext(fiber.resume_at, &fiber).fctx;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
  }
}

Thread& take_turn(Runner& run) {
  run.running = run.thread_in_turn();
  ++run.turn;
  Thread& thread = run.threads[run.running];
  threadIdx = thread.index;
  return thread;
}

bool next_is_unstarted(const Runner& run) {
  return run.turn < run.lanes() &&
         run.threads[run.thread_in_turn()].state == Thread::State::unstarted;
}

[[noreturn]] void fiber_main(context::transfer_t from) {
  enter_fiber(nullptr, from);
  auto* self = static_cast<Fiber*>(from.data);
  for (Runner& run = runner();; yield_to_scheduler()) {
    while (next_is_unstarted(run)) {
      take_turn(run).fiber = self;
      run.kernel->run(run.kernel->arguments);
      run.threads[run.running].state = Thread::State::finished;
    }
    run.idle.push_back(self);
  }
}

Fiber& take_idle_fiber(Runner& run) {
  if (run.idle.empty()) {
    void* stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    require(stack != MAP_FAILED, "the host has no memory for another fiber");
    mprotect(stack, 1, PROT_NONE);  // An overflow stops here.
    void* top = static_cast<std::byte*>(stack) + stack_bytes;
    return run.fibers.emplace_back(
        Fiber{.resume_at = context::make_fcontext(top, stack_bytes, fiber_main), .stack = stack});
  }
  Fiber& fiber = *run.idle.back();
  run.idle.pop_back();
  return fiber;
}

void wait_at(Thread::State state, unsigned site) {
  Thread& thread = runner().threads[runner().running];
  thread.state = state;
  thread.site = site;
  yield_to_scheduler();
}

/// If any of these threads waits in `state`, all must, at one site; they are then released.
bool release(Thread* first, int count, Thread::State state, const char* what) {
  Thread* const last = first + count;
  const Thread* waiting =
      std::find_if(first, last, [state](const Thread& thread) { return thread.state == state; });
  if (waiting == last) return false;
  const unsigned site = waiting->site;
  for (Thread* thread = first; thread != last; ++thread) {
    require(thread->state == state && thread->site == site, "thread ", thread->index.x,
            " does not reach the ", what, " on line ", site);
    thread->state = Thread::State::ready;
  }
  return true;
}

void run_remaining_blocks(Runner& run);

/// Resumes a fiber. If its thread stalls, all later blocks run before it goes on.
void run_fiber(Runner& run, Fiber& fiber) {
  resume(fiber);
  if (!std::exchange(run.is_stalling, false)) return;
  const RunningBlock stalled = run;
  const uint3 index = blockIdx;
  const std::vector<unsigned char> shared(shared_memory, shared_memory + run.shared_bytes);
  run_remaining_blocks(run);
  std::ranges::copy(shared, shared_memory);
  static_cast<RunningBlock&>(run) = stalled;
  blockIdx = index;
  threadIdx = run.threads[run.running].index;
  resume(fiber);
}

/// Until each lane has finished or waits for the block.
void run_warp(Runner& run) {
  for (;;) {
    for (run.turn = 0; run.turn < run.lanes();) {
      if (next_is_unstarted(run)) {
        run_fiber(run, take_idle_fiber(run));
      } else if (const Thread& thread = take_turn(run); thread.state == Thread::State::ready) {
        run_fiber(run, *thread.fiber);
      }
    }
    if (!release(&run.threads[run.first_of_warp], run.lanes(), Thread::State::at_warp, "shuffle")) {
      return;
    }
    require(!run.saw_partial_mask && run.lanes() == warp_lanes, "a shuffle lacks some lanes");
    run.exchanged = run.brought;
  }
}

void run_block(Runner& run) {
  const int count = static_cast<int>(run.threads.size());
  const int warps = (count + warp_lanes - 1) / warp_lanes;
  for (Thread& thread : run.threads) thread.state = Thread::State::unstarted;
  do {
    for (int i = 0; i < warps; ++i) {
      run.first_of_warp = (run.downwards ? warps - 1 - i : i) * warp_lanes;
      run_warp(run);
    }
  } while (release(run.threads.data(), count, Thread::State::at_block, "barrier"));
}

uint3 index_in(dim3 extent, std::uint64_t linear) {
  return {static_cast<unsigned>(linear % extent.x),
          static_cast<unsigned>(linear / extent.x % extent.y),
          static_cast<unsigned>(linear / extent.x / extent.y)};
}

void run_remaining_blocks(Runner& run) {
  const std::uint64_t blocks = std::uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  while (run.next_block < blocks) {
    const std::uint64_t i = run.next_block++;
    blockIdx = index_in(gridDim, (run.draw & 2U) != 0 ? blocks - 1 - i : i);
    run.downwards = ((run.draw + i) & 1U) != 0;
    poison(shared_memory, run.shared_bytes, Poison::shared);
    run_block(run);
  }
}

}  // namespace

void after_atomic() {
  Runner& run = runner();
  run.is_stalling = std::exchange(run.may_stall, false);
  if (run.is_stalling) yield_to_scheduler();
}

int lane() { return runner().running % warp_lanes; }

void block_barrier(unsigned site) { wait_at(Thread::State::at_block, site); }

const std::uint64_t* warp_barrier(unsigned mask, std::uint64_t value, unsigned site) {
  Runner& run = runner();
  run.saw_partial_mask |= mask != ~0U;
  run.brought[lane()] = value;
  wait_at(Thread::State::at_warp, site);
  return run.exchanged.data();
}

void run_grid(const Kernel& kernel, dim3 grid, dim3 block, std::size_t shared_bytes) {
  Runner& run = runner();
  run.kernel = &kernel;
  run.saw_partial_mask = false;
  run.threads.resize(std::size_t{block.x} * block.y * block.z);
  for (std::size_t i = 0; i < run.threads.size(); ++i) run.threads[i].index = index_in(block, i);
  gridDim = grid;
  blockDim = block;

  run.shared_bytes = shared_bytes;
  run.next_block = 0;
  run.draw = machine().random() >> 8U;
  run.may_stall = (run.draw & 4U) != 0;

  constexpr std::size_t guard_bytes = 2048;
  poison(shared_memory + shared_bytes, guard_bytes, Poison::guard);
  run_remaining_blocks(run);
  require(is_intact_guard(shared_memory + shared_bytes, guard_bytes), "wrote past its ",
          shared_bytes, " bytes of shared memory");
}

}  // namespace lockstep::sim
