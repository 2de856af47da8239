#include <cstdio>

#include "io/files.hpp"
#include "sim/training.hpp"

namespace lockstep::test::logging_waits_test {

TEST_CASE("a mean, a log and a bar wait for the GPU only when they are read") {
  const ScratchFolder folder;
  std::FILE* file = std::fopen((folder / "out").c_str(), "w");
  MeanMetric metric;
  SummaryWriter writer(folder / "log", {.flush_secs = 1e9});
  ProgressBar bar("", 100, {.file = file, .maxinterval = 1e9});
  const auto step = [&](int number) {
    const Tensor<float> loss = full({}, number, gpu(number % 2));
    metric.update(loss, 2);
    metric.update(loss, ones({}, gpu(0)));
    writer.add_scalar("loss", loss, number);
    writer.add_scalar("rate", 0.1, number);
    bar.step(1, {{"loss", loss}, {"mean", metric}});
  };
  const auto waits_in = [](const std::function<void()>& action) {
    sim::reset_counters();
    action();
    return sim::counters().host_waits + sim::counters().device_synchronizations +
           sim::counters().bytes_downloaded;
  };
  for (int number = 1; number <= 2; ++number) step(number);  // These start the GPUs.
  for (int number = 3; number <= 9; ++number) CHECK(waits_in([&] { step(number); }) == 0);
  CHECK(waits_in([&] { step(10); }) > 0);  // The bar prints its first tenth.
  CHECK(waits_in([&] { CHECK(metric.compute() == 5.5); }) > 0);
  CHECK(waits_in([&] { writer.flush(); }) > 0);
  std::fclose(file);
}

TEST_CASE("a GPU's scalar reaches the file with no flush, once flush_secs have passed") {
  const ScratchFolder folder;
  SummaryWriter writer(folder.path(), {.flush_secs = 0});
  writer.add_scalar("loss", full({}, 3, gpu(0)), 1);
  CHECK(contents_of(folder / folder.names().at(0)).find("loss\x15" + bytes_of<float>({3})) !=
        std::string::npos);
}

}  // namespace lockstep::test::logging_waits_test
