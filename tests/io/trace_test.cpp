#include "lockstep/io/trace.hpp"

#include <doctest.h>

#include <stdexcept>
#include <string>

#include "io/traces.hpp"
#include "lockstep/backend/timeline.hpp"
#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace lockstep::test::trace_test {

using Layer = nn::Linear<float>;

Layer layer() { return {8, 8, {.bias = false}}; }

TEST_CASE("a trace shows each replica's forward, backward and update, and the sum of gradients") {
  const ScratchFolder folder;
  DataParallel net(layer(), {.devices = replicas(2)});
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const auto step = [&] {
    sgd.zero_grad();
    const auto squares = [](Layer& model, const Tensor<float>& x) {
      const TraceSpan span("layer");
      return model(x) * model(x);
    };
    sum(net.run(squares, ones<float>({4, 8}))).backward();
    sgd.step();
  };
  step();
  {
    const Trace trace(folder / "step.json");
    step();
  }
  step();

  const TraceFile file(folder / "step.json");
  for (const int rank : {0, 1}) {
    const auto only = [&](const char* name) {
      return file.only(device(rank), "replica " + std::to_string(rank), name);
    };
    CHECK(only("forward").begin <= only("layer").begin);
    CHECK(only("layer").begin < only("layer").end);
    CHECK(only("layer").end <= only("forward").end);
    CHECK(only("forward").end <= only("backward").begin);
    CHECK(only("backward").end <= only("optimizer step").begin);
    if (device(0) == device(1)) continue;
    const auto sums = file.find(device(rank), "communication", "all_reduce");
    REQUIRE(sums.size() == (device().is_cuda() ? 2 : 1));  // GPUs also sum their faults.
    const TraceFile::Span reduction = sums.front();
    CHECK(reduction.bytes == 8 * 8 * 4);
    CHECK(only("backward").begin <= reduction.begin);
    CHECK(reduction.begin <= only("optimizer step").begin);
  }
}

TEST_CASE("a trace puts a module without a wrapper on the caller's row") {
  const ScratchFolder folder;
  Layer model = layer().to(device());
  optim::SGD sgd(model.parameters(), {.lr = 0.1});
  Trace trace(folder / "step.json");
  sum(model(ones<float>({4, 8}, device()))).backward();
  sgd.step();
  trace.finish();
  const TraceFile file(folder / "step.json");
  CHECK(file.only(device(), "caller", "backward").end <=
        file.only(device(), "caller", "optimizer step").begin);
  CHECK(file.other_data == R"({"cut_short":false})");
}

TEST_CASE("any name of a span stays text") {
  const ScratchFolder folder;
  const std::string name = "\"},{\\ \n\t\x01 größe";
  {
    const Trace trace(folder / "names.json");
    const TraceSpan odd(name, device());
    const TraceSpan not_utf8("a\xFF", device());
  }
  const TraceFile file(folder / "names.json");
  CHECK(file.find(device(), "caller", name).size() == 1);
  CHECK(file.find(device(), "caller", "a\uFFFD").size() == 1);
}

TEST_CASE("a step that throws still leaves its trace") {
  const ScratchFolder folder;
  DataParallel net(layer(), {.devices = replicas(2)});
  const auto traced = [&] {
    const Trace trace(folder / "failed.json");
    net.run([](Layer&, const Tensor<float>&) { throw std::runtime_error("no luck"); },
            ones<float>({4, 8}));
  };
  check_error<ReplicaError>(traced, {"no luck"});
  CHECK(TraceFile(folder / "failed.json").find(device(1), "replica 1", "forward").size() == 1);
}

TEST_CASE("a span that outlives its trace is in none") {
  const ScratchFolder folder;
  Trace first(folder / "first.json");
  {
    const TraceSpan span("long", device());
    first.finish();
    const Trace second(folder / "second.json");
  }
  CHECK(TraceFile(folder / "first.json").empty());
  CHECK(TraceFile(folder / "second.json").empty());
}

TEST_CASE("a trace that cannot work is refused at its start") {
  const ScratchFolder folder;
  check_error([&] { const Trace trace(folder / "missing/step.json"); },
              {"Trace", "missing/step.json", "create the folder"});
  {
    const Trace trace(folder / "first.json");
    check_error([&] { const Trace second(folder / "second.json"); }, {"another trace is running"});
    check_error<DeviceError>([] { const TraceSpan span("nowhere", "cuda:999"); }, {"cuda:999"});
  }
  CHECK(folder.names() == std::vector<std::string>{"first.json"});
}

TEST_CASE("a trace that is left running stops growing") {
  const auto timeline = detail::Timeline::start();
  for (std::size_t i = 0; i <= detail::Timeline::most_spans; ++i) {
    const detail::Span span("one of many", Device(), detail::caller_row);
  }
  CHECK(timeline->finish().size() == detail::Timeline::most_spans);
  CHECK(timeline->is_cut_short());
}

}  // namespace lockstep::test::trace_test
