#include "launch.hpp"

#include <boost/core/demangle.hpp>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <typeindex>
#include <utility>
#include <vector>

#include "fibers.hpp"
#include "reach.hpp"
#include "runtime.hpp"
#include "streams.hpp"

namespace lockstep::sim {
namespace {

constexpr std::size_t max_argument_bytes = 4096;

/// A launch's own copy of its arguments, aligned for any of them.
struct alignas(64) ArgumentChunk {
  std::uintptr_t words[8];
};

const std::string& name_of(const Kernel& kernel) {
  std::string& name = immortal<std::map<const void*, std::string>>()[kernel.entry];
  if (name.empty()) {
    // A kernel template's parameter says which kernel it is.
    name = boost::core::demangle(kernel.signature->name());
    for (const std::string_view noise : {"void (*)", "lockstep::detail::", "cuda::"}) {
      for (std::size_t at = 0; (at = name.find(noise)) != std::string::npos;) {
        name.erase(at, noise.size());
      }
    }
    name.insert(0, "kernel");
  }
  return name;
}

auto& traffic_rules() {
  return immortal<std::map<std::type_index, std::int64_t (*)(const void*)>>();
}

std::optional<std::int64_t> traffic_of(const Kernel& kernel) {
  const auto rule = traffic_rules().find(*kernel.signature);
  if (rule == traffic_rules().end()) return std::nullopt;
  return rule->second(kernel.first_argument);
}

void require_within_limits(const cudaLaunchConfig_t& config, const Kernel& kernel) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  require(grid.x > 0 && grid.y > 0 && grid.z > 0 && grid.x <= 0x7fffffffU && grid.y <= 0xffffU &&
              grid.z <= 0xffffU,
          "no grid can be ", grid.x, " x ", grid.y, " x ", grid.z);
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  require(threads > 0 && threads <= max_block_threads && block.z <= 64, "no block can be ", block.x,
          " x ", block.y, " x ", block.z);
  require(config.dynamicSmemBytes <= max_shared_bytes, "no block can have ",
          config.dynamicSmemBytes, " bytes of shared memory");
  require(kernel.argument_bytes <= max_argument_bytes + sizeof kernel.entry, "the arguments take ",
          kernel.argument_bytes, " bytes");
}

void run(const cudaLaunchConfig_t& config, Kernel kernel, std::vector<ArgumentChunk>& arguments,
         int device) {
  const KernelReach reach(name_of(kernel), device,
                          {arguments[0].words, kernel.argument_bytes / sizeof(std::uintptr_t)},
                          kernel.entry);
  kernel.arguments = arguments.data();
  run_grid(kernel, config.gridDim, config.blockDim, config.dynamicSmemBytes);
  for (const Block& block : reach.blocks()) require_guards_intact(block);
}

}  // namespace

void set_traffic_rule(const std::type_info& signature, std::int64_t (*rule)(const void*)) {
  traffic_rules()[signature] = rule;
}

cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, const Kernel& kernel) {
  const auto body = [&] {
    Stream& stream = stream_on(current_device(), config.stream);
    require_within_limits(config, kernel);
    // A kernel is loaded at its first launch on a device, which waits for the device's work.
    if (immortal<std::set<std::pair<const void*, int>>>()
            .emplace(kernel.entry, stream.device)
            .second) {
      require_no_half_issued_collective(stream.device);
      lock_context_while_stuck(stream.device);
    }
    std::vector<ArgumentChunk> arguments(kernel.argument_bytes / sizeof(ArgumentChunk) + 1);
    std::memcpy(arguments.data(), kernel.arguments, kernel.argument_bytes);
    auto work = [config, kernel, arguments = std::move(arguments),
                 device = stream.device]() mutable { run(config, kernel, arguments, device); };
    if (!machine().faults.skips_kernels) {
      enqueue(stream, {.name = name_of(kernel), .run = std::move(work)});
    }
    ++machine().counters.launches;
    record({.kind = Queued::Kind::kernel,
            .name = name_of(kernel),
            .gpu = stream.device,
            .stream = config.stream,
            .blocks = std::int64_t{config.gridDim.x} * config.gridDim.y * config.gridDim.z,
            .memory_traffic = traffic_of(kernel)});
  };
  return runtime_call("cudaLaunchKernelEx", body, cudaErrorLaunchOutOfResources);
}

}  // namespace lockstep::sim
