// The CUDA back end, compiled for the host against the simulator.

#include <cuda_runtime.h>

#include "lockstep/backend/cuda/allocator.hpp"
#include "simulator/recycling.hpp"

namespace lockstep::detail::cuda {

/// The back end's allocator, whose blocks the simulator gets to hear of. A recycled block that
/// still held the right numbers would hide a missing write or wait.
class ObservedAllocator : public DeviceAllocator {
 public:
  explicit ObservedAllocator(Gpu& gpu) : DeviceAllocator(gpu), owner_(gpu.compute.get()) {}

  void* try_allocate(std::size_t bytes, Use use) {
    fail_on_request();
    return observed(DeviceAllocator::try_allocate(bytes, use), bytes);
  }

  void* allocate(std::size_t bytes, Use use) {
    fail_on_request();
    return observed(DeviceAllocator::allocate(bytes, use), bytes);
  }

  void release(void* block, std::size_t bytes, Use use) noexcept {
    if (!is_forked_child()) sim::note_release(owner_, block);
    DeviceAllocator::release(block, bytes, use);
  }

 private:
  static void fail_on_request() {
    refuse_forked_child();
    if (sim::refuses_block()) throw OutOfMemory("the simulator refuses this block");
  }

  void* observed(void* block, std::size_t bytes) const {
    if (block != nullptr) sim::note_reuse(owner_, block, bytes);
    return block;
  }

  cudaStream_t owner_;
};

}  // namespace lockstep::detail::cuda

#define DeviceAllocator ObservedAllocator
#include "lockstep/backend/cuda/linked.hpp"

// This includes the kernels, so it must see the allocator under the same name.
#include "kernel_traffic.hpp"
