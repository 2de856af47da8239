#include <cstddef>
#include <limits>

#include "lockstep/lockstep.hpp"
#include "sim/planning.hpp"

// Convolutions when memory is short. A plan that has given way stays that way, so each test has a
// batch size that no other uses.
namespace lockstep::test::workspaces_test {

using namespace planning;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;
constexpr std::size_t spare = 2 * mebibyte;

std::size_t reserved_bytes() { return memory_stats(gpu(0)).reserved_bytes; }

/// While it lives, the allocator can take only `spare` bytes more.
class [[nodiscard]] NearlyFull {
 public:
  NearlyFull() {
    empty_cache();
    set_memory_limit(gpu(0), reserved_bytes() + spare);
  }
  NearlyFull(const NearlyFull&) = delete;
  NearlyFull& operator=(const NearlyFull&) = delete;
  ~NearlyFull() { set_memory_limit(gpu(0), std::numeric_limits<std::size_t>::max()); }
};

/// Calls `visit(layer, pass)` for three of ResNet-50's whose best engine needs a large workspace.
/// They are found on the second GPU, so the first has no plan for them yet.
template <class Visit>
void for_each_hungry_pass(Index batch, const Visit& visit) {
  int found = 0;
  for (const Layer& layer : resnet50_layers()) {
    for (const Pass pass : plain_passes) {
      const auto runs = Convolution(layer, batch, DType::float32, gpu(1)).run(pass);
      // Anything smaller could fit in the rest of a segment.
      if (runs.at(0).workspace_bytes <= 20 * mebibyte) continue;
      INFO(layer, ", pass ", int(pass));
      empty_cache();
      visit(layer, pass);
      if (++found == 3) return;
    }
  }
  CHECK(found > 0);
}

TEST_CASE("a new convolution takes an engine whose workspace fits") {
  const OnlyPlanning scope;
  for_each_hungry_pass(72, [](const Layer& layer, Pass pass) {
    const Convolution convolution(layer, 72, DType::float32);
    const NearlyFull memory;
    CHECK(convolution.run(pass).at(0).workspace_bytes <= 20 * mebibyte);
  });
}

TEST_CASE("a plan whose workspace no longer fits gives way, once, to one that does") {
  const OnlyPlanning scope;
  for_each_hungry_pass(80, [](const Layer& layer, Pass pass) {
    const Convolution convolution(layer, 80, DType::float32);
    CHECK(convolution.run(pass).at(0).workspace_bytes > 20 * mebibyte);
    const NearlyFull memory;
    const sim::EngineRun smaller = convolution.run(pass).at(0);
    CHECK(smaller.workspace_bytes <= 20 * mebibyte);
    sim::reset_counters();
    CHECK(convolution.run(pass).at(0).engine == smaller.engine);
    CHECK(sim::counters().plans_built == 0);
    CHECK(sim::counters().raw_frees == 0);
  });
}

TEST_CASE("timing keeps the winner's workspace and the earlier cache, and frees the rest") {
  const OnlyPlanning scope;
  for_each_hungry_pass(88, [](const Layer& layer, Pass pass) {
    const TimeConvolutions mode;
    const Convolution convolution(layer, 88, DType::float32);
    empty_array(12 * mebibyte, DType::uint8, gpu(0));  // Leaves an idle segment.
    const std::size_t before = reserved_bytes();
    sim::reset_counters();
    const std::vector<sim::EngineRun> runs = convolution.run(pass);
    CHECK(sim::counters().raw_frees > 0);
    CHECK(reserved_bytes() >= before);
    CHECK(reserved_bytes() <= before + runs.back().workspace_bytes + spare);
  });
}

TEST_CASE("replicas free the losers' workspaces between collectives without a deadlock") {
  const OnlyPlanning scope;
  const TimeConvolutions mode;
  const auto convolution = [] { return nn::Conv2d<float>(64, 64, 3, {.padding = 1}); };
  DataParallel net(nn::Sequential{convolution(), nn::BatchNorm2d<float>(64), convolution(),
                                  nn::BatchNorm2d<float>(64)},
                   {.devices = gpus({0, 1})});
  const auto images = zeros<float>({128, 64, 56, 56}, gpu(0));
  sim::reset_counters();
  net.run([](auto& module, const auto& x) { return mse_loss(module(x), x); }, images).backward();
  for (const Device device : net.devices()) synchronize(device);
  CHECK(sim::counters().raw_frees > 0);
  CHECK(sim::counters().collectives >= 4);  // Each batch norm has one in each direction.
}

}  // namespace lockstep::test::workspaces_test
