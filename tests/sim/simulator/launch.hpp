#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <typeinfo>

// What the stand-in for <cuda_runtime.h> needs of the simulator.
namespace lockstep::sim {

/// A kernel bound to its arguments, with its type erased so that a launch compiles to little code.
struct Kernel {
  const void* entry = nullptr;
  const std::type_info* signature = nullptr;
  void (*run)(const void* arguments) = nullptr;
  const void* arguments = nullptr;
  std::size_t argument_bytes = 0;
  const void* first_argument = nullptr;  ///< Valid only while the launch is being queued.
};

/// Says how to find the memory traffic of the kernels with this signature from their first
/// argument.
void set_traffic_rule(const std::type_info& signature, std::int64_t (*rule)(const void* argument));

cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, const Kernel& kernel);

template <class... Parameters>
cudaError_t launch(const cudaLaunchConfig_t& config, void (*entry)(Parameters...),
                   const Parameters&... arguments) {
  const auto call = [entry, arguments...] { entry(arguments...); };
  using Call = std::remove_const_t<decltype(call)>;
  const void* const addresses[] = {static_cast<const void*>(&arguments)..., nullptr};
  const Kernel kernel{.entry = reinterpret_cast<const void*>(entry),
                      .signature = &typeid(entry),
                      .run = [](const void* bound) { (*static_cast<const Call*>(bound))(); },
                      .arguments = &call,
                      .argument_bytes = sizeof call,
                      .first_argument = addresses[0]};
  return enqueue_kernel(config, kernel);
}

// For the running thread of a kernel. `site` tells one call in the source from another.

int lane();
void after_atomic();
void block_barrier(unsigned site);
/// Returns what each of the 32 lanes brought.
const std::uint64_t* warp_barrier(unsigned mask, std::uint64_t value, unsigned site);

}  // namespace lockstep::sim
