#include <algorithm>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "io/traces.hpp"
#include "lockstep/replica/device_mesh.hpp"
#include "sim/scopes.hpp"
#include "sim/training.hpp"
#include "support/errors.hpp"

namespace lockstep::test::profiling_test {

TEST_CASE("a trace has the times at which the GPUs worked, and does not wait for them") {
  constexpr std::chrono::nanoseconds pause = std::chrono::milliseconds(50);
  const ScratchFolder folder;
  TinyTraining training(gpus({0, 1}));
  for (int step = 0; step < 2; ++step) training.step();
  training.wait();
  {
    const Trace trace(folder / "step.json");
    sim::reset_counters();
    training.step();
    CHECK(sim::counters().host_waits == 0);
    std::this_thread::sleep_for(pause);  // Simulated GPUs start only when the host waits.
  }
  const TraceFile file(folder / "step.json");
  for (const int rank : {0, 1}) {
    const std::string row = "replica " + std::to_string(rank);
    const TraceFile::Span forward = file.only(gpu(rank), row, "forward");
    const TraceFile::Span update = file.only(gpu(rank), row, "optimizer step");
    const auto sums = file.find(gpu(rank), "communication", "all_reduce");
    REQUIRE(std::ssize(sums) == sim::counters().collectives);
    CHECK(forward.end > pause.count());
    // The first is a batch norm's. It starts after the convolution, and forward waits for it.
    CHECK(sums.front().begin > pause.count());
    CHECK(sums.front().begin < sums.front().end);
    CHECK(sums.front().end <= forward.end);
    CHECK(sums.back().end <= update.begin);
  }
}

TEST_CASE("a trace waits for a collective that no stream waits for yet") {
  const ScratchFolder folder;
  detail::DeviceMesh mesh(gpus({0, 1}), nullptr);
  const detail::Array buffers[] = {floats(5, 1, gpu(0)), floats(5, 2, gpu(1))};
  Trace trace(folder / "sum.json");
  mesh.all_reduce(buffers, detail::Overlap::yes, detail::default_timeout);
  trace.finish();
  mesh.wait();
  CHECK(TraceFile(folder / "sum.json").only(gpu(1), "communication", "all_reduce").bytes == 20);
}

TEST_CASE("a failure of the trace spares the step, and leaks no event") {
  const ScratchFolder folder;
  Trace trace(folder / "step.json");
  const detail::Array values = floats(5, 1, gpu(0));
  const int events = sim::resources(0).events;
  {
    const TraceSpan span("timed", gpu(0));
    const WithFaults faults({.failing_call = "cudaEventRecord"});
    CHECK_NOTHROW(static_cast<void>(TraceSpan("untimed", gpu(0))));
  }
  check_error<DeviceError>([&] { trace.finish(); }, {"cudaEventRecord"});
  CHECK(sim::resources(0).events == events);
  CHECK(holds(values, 1));
}

}  // namespace lockstep::test::profiling_test

#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

// A profiler, attached to the real NVTX as one that is linked statically would be.
namespace lockstep::test::profiling_test {

struct Profiler {
  std::mutex mutex;
  bool is_listening = false;
  std::vector<std::string> ranges;  ///< Each after those that its thread had open around it.
};

Profiler& profiler() {
  static auto* const instance = new Profiler;
  return *instance;
}

std::vector<std::string>& open_ranges() {
  thread_local std::vector<std::string> ranges;
  return ranges;
}

int push(const char* name) {
  const std::lock_guard lock(profiler().mutex);
  if (!profiler().is_listening) return 0;
  open_ranges().push_back(open_ranges().empty() ? name : open_ranges().back() + "/" + name);
  return 0;
}

int pop() {
  const std::lock_guard lock(profiler().mutex);
  if (!profiler().is_listening) return 0;
  profiler().ranges.push_back(open_ranges().back());
  open_ranges().pop_back();
  return 0;
}

int attach(NvtxGetExportTableFunc_t export_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming): the name is NVTX's.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = attach;
}

TEST_CASE("a profiler sees the parts of a step as NVTX ranges, without a trace") {
  TinyTraining training(gpus({0, 1}));
  sim::reset_counters();
  {
    const detail::Scoped listening(profiler().is_listening, true);
    const TraceSpan span("mine", gpu(0));
    training.step();
  }
  const auto count = [](const char* name) { return std::ranges::count(profiler().ranges, name); };
  CHECK(count("forward") == 2);
  CHECK(count("backward") == 2);
  CHECK(count("mine/backward") == 1);
  CHECK(count("mine/optimizer step") == 2);
  CHECK(count("forward/all_reduce") == 3);        // Two batch norms and the loss.
  CHECK(count("mine/backward/all_reduce") == 1);  // The faults.
  CHECK(count("backward/all_reduce") == sim::counters().collectives - 4);
}

}  // namespace lockstep::test::profiling_test
#endif
