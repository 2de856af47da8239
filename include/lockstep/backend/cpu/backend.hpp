#pragma once

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cpu/communicator.hpp"
#include "lockstep/backend/cpu/cores.hpp"
#include "lockstep/backend/cpu/queue.hpp"
#include "lockstep/core/config.hpp"

// The CPU back end. `CpuBackend` (this file) creates a `CpuQueue` (queue.hpp) for each device, and
// a `CpuCommunicator` for a list of devices. A queue runs each kernel on the calling thread before
// it returns, and owns the device's `CachingAllocator` (allocator.hpp). The other headers are the
// kernels, and what they share:
//
// - simd.hpp and vector.hpp compile a loop for several instruction sets, and choose at run time.
// - runs.hpp and copy.hpp reduce any strides and element types to dense runs, and widened.hpp turns
//   reduced precision into float. The hot loops therefore exist for only a few types.
// - product.hpp is the blocked matrix product under matmul.hpp and the convolutions (conv.hpp).
// - scratch.hpp gives a kernel temporary memory from its device's allocator.
namespace lockstep::detail::cpu {

/// Creates a device's queue when it is first used, and never destroys it. Looking up an existing
/// queue takes no lock; `mutex_` only guards the creation.
class CpuBackend final : public Backend {
 public:
  LOCKSTEP_VISIBLE static CpuBackend& instance() {
    static auto* const backend = new CpuBackend;
    return *backend;
  }

  int device_count() override { return std::clamp(usable_cores(), 1, max_devices); }

  std::string describe() override {
    const int cores = device_count();
    const InstructionSet chosen = instruction_set();
    const char* vectors = has_fast_bfloat16_products()       ? " with AVX-512 and AVX512-BF16"
                          : chosen == InstructionSet::avx512 ? " with AVX-512"
                          : chosen == InstructionSet::avx2   ? " with AVX2"
                                                             : "";
    const char* quota = usable_cores() < allowed_cores() ? " (the CPU quota)" : "";
    return concat("cpu: ", cores, cores == 1 ? " core" : " cores", quota, vectors,
                  "; BLAS: ", describe_blas());
  }

  Queue& queue(int index) override {
    if (index < 0 || index >= max_devices) {
      fail<DeviceError>("cpu:", index, " does not exist; choose an index from 0 to ",
                        max_devices - 1);
    }
    std::atomic<CpuQueue*>& slot = queues_[static_cast<std::size_t>(index)];
    if (CpuQueue* existing = slot.load(std::memory_order_acquire)) return *existing;
    const std::lock_guard lock(mutex_);
    if (slot.load() == nullptr) slot.store(new CpuQueue(Device(DeviceKind::cpu, index)));
    return *slot.load();
  }

  std::unique_ptr<Communicator> connect(std::span<const Device> /*devices*/,
                                        Seconds /*timeout*/) override {
    return std::make_unique<CpuCommunicator>();
  }

  void empty_cache() override {
    for_each_allocator([](CachingAllocator& allocator) { allocator.empty_cache(); });
  }

  Allocator* pinned_allocator() override { return nullptr; }

 private:
  CpuBackend() {
    prepare_products();
    // A child process has only the thread that forked, so a lock that another thread held would
    // stay locked for ever. These handlers hold all the locks during `fork()`, and release them in
    // both processes.
    pthread_atfork(lock_all, unlock_all, unlock_all);
  }

  static void lock_all() {
    instance().mutex_.lock();
    instance().for_each_allocator([](CachingAllocator& allocator) { allocator.mutex().lock(); });
  }
  static void unlock_all() {
    instance().for_each_allocator([](CachingAllocator& allocator) { allocator.mutex().unlock(); });
    instance().mutex_.unlock();
  }

  void for_each_allocator(void (*visit)(CachingAllocator&)) {
    for (const std::atomic<CpuQueue*>& slot : queues_) {
      if (CpuQueue* used = slot.load(std::memory_order_acquire)) visit(used->allocator());
    }
  }

  std::mutex mutex_;
  std::array<std::atomic<CpuQueue*>, max_devices> queues_{};
};

/// Returns the back end. It is never destroyed, so a tensor at namespace scope can still release
/// its memory while the program exits.
LOCKSTEP_VISIBLE inline Backend& backend() { return CpuBackend::instance(); }

}  // namespace lockstep::detail::cpu
