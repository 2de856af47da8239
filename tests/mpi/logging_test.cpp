#include <cstdio>

#include "io/files.hpp"
#include "mpi/world.hpp"

namespace lockstep::test::processes::logging {

struct Same {
  Parameter<double> scale = ones<double>({1});
  LOCKSTEP_MODULE(scale)
  Tensor<double> forward(const Tensor<double>& x) const { return x * scale; }
};

TEST_CASE("a running mean counts each row once, also after a resume on other processes") {
  DataParallel net(Same{}, in_group());
  // The last batch has one row, which only the first process gets.
  data::Loader loader(data::TensorDataset(arange<double>(7), zeros<std::int64_t>({7})),
                      {.batch_size = 6, .group = world()});
  const auto mean_of = [](Same& m, auto x) { return std::pair(batch_mean(m(x)), batch_size()); };
  MeanMetric of_means, of_rows, of_own_means, of_whole({.group = ProcessGroup()});
  for (auto [x, y] : loader) {
    const auto [average, rows] = net.run(mean_of, x);
    of_means.update(average, x.size(0));
    of_whole.update(average, rows);
    of_rows.update(net(x));
    of_own_means.update(mean(local(net(x))), x.size(0));
  }
  for (MeanMetric* metric : {&of_means, &of_rows, &of_own_means, &of_whole}) {
    CHECK(metric->compute() == 3);
    save_checkpoint(shared_path("mean"), net, *metric);

    MeanMetric alone({.group = ProcessGroup()}), together;
    load_checkpoint(shared_path("mean"), alone);
    load_checkpoint(shared_path("mean"), net, together);
    alone.update(11);
    together.update(11, rank() == last_rank() ? 1 : 0);
    CHECK(alone.compute() == 4);
    CHECK(together.compute() == doctest::Approx(4).epsilon(1e-14));
  }
}

TEST_CASE("only the first process logs and prints, unless another is told to") {
  const bool is_first = rank() == 0;
  const ScratchFolder shared, own, printed;
  SummaryWriter(shared.path()).add_scalar("loss", 1, 0);
  SummaryWriter(own.path(), {.group = ProcessGroup()}).add_scalar("loss", 1, 0);
  CHECK(shared.names().size() == (is_first ? 1 : 0));
  CHECK(own.names().size() == 1);

  std::FILE* file = std::fopen((printed / "out").c_str(), "w");
  ProgressBar("epoch", 1, {.file = file, .group = world()}).step(1, {{"mean", MeanMetric()}});
  std::fclose(file);
  CHECK(contents_of(printed / "out").empty() != is_first);
}

}  // namespace lockstep::test::processes::logging
