#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "mpi/broken_groups.hpp"
#include "mpi/world.hpp"
#include "optim/sharded_programs.hpp"
#include "optim/sharded_scaler.hpp"

namespace lockstep::test::processes::sharded {
std::atomic<std::int64_t> bytes_sent{0};
}

/// MPI's profiling interface lets a program put its own function before the library's.
extern "C" int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  lockstep::test::processes::sharded::bytes_sent += count;
  return PMPI_Isend(data, count, type, to, tag, comm, request);
}

namespace lockstep::test::processes::sharded {

using sharded_programs::check_close;

TEST_CASE("random sharded training loops give one device's values in a group") {
  const char* wanted = std::getenv("LOCKSTEP_TEST_PROGRAMS");
  for (int number = 0; number < (wanted != nullptr ? std::stoi(wanted) : 6); ++number) {
    INFO("program ", number);
    DataParallelOptions options = in_group();
    if (number % 3 == 0) options.devices.push_back(options.devices.front());
    const std::string stem = shared_path("sharded" + std::to_string(number) + "_");
    sharded_programs::Program(number, options, stem).run(24);
  }
}

TEST_CASE("an overflow in one process's shard skips a scaled step in all") {
  sharded_scaler::check_steps(in_group(), {device(7 - rank())}, shared_path("sharded_scaler"));
}

/// A layer whose gradient is the same for any weights. On CPU devices it fills several messages.
struct Training {
  explicit Training(const DataParallelOptions& options = in_group(), bool sharded = true)
      : net(std::in_place, layer, options),
        sgd(layer.parameters(), {.lr = 1, .momentum = 0.5, .sharded = sharded}) {}

  void backward() {
    sgd.zero_grad();
    net->run([](auto& m, const auto& x) { return batch_sum(m(x)); }, row).backward();
  }

  std::int64_t width = device().is_cpu() ? 601 : 9;
  nn::Linear<double> layer{width, width};
  std::optional<DataParallel<nn::Linear<double>>> net;
  optim::SGD sgd;
  Tensor<double> row = reshape(arange<double>(width), {1, width}).to(net->devices().front());
};

TEST_CASE("a sharded optimizer's state and gradient outlive the wrapper of a group") {
  Training training;
  const Tensor<double> start = training.layer.weight.detach().clone();
  const Tensor<double> gradient = expand_as(training.row, start) * world().size();
  training.backward();
  training.sgd.step();
  check_close(training.layer.weight.detach(), start - gradient);
  training.net.reset();
  if (rank() == last_rank()) check_close(*training.layer.weight.grad(), gradient);
  training.sgd.step();
  check_close(training.layer.weight.detach(), start - 2.5 * gradient);
}

TEST_CASE("a scaled and clipped sharded step sends the bytes of one ring all-reduce through MPI") {
  if (world().size() == 1 || !device().is_cpu()) return;
  Training training;
  bytes_sent = 0;
  optim::GradScaler scaler({.init_scale = 1});
  scaler.scale(training.row);
  training.backward();
  scaler.unscale_(training.sgd);
  clip_grad_norm(training.layer.parameters(), 1);
  scaler.step(training.sgd);
  double total = 0;
  for (const std::string& count : from_all(std::to_string(bytes_sent))) total += std::stod(count);
  const double ring = 2.0 * (world().size() - 1) * 601 * 602 * sizeof(double);
  CHECK(total >= ring);
  CHECK(total <= 1.002 * ring);  // The rest is padding and fingerprints.
}

TEST_CASE("processes that disagree on sharding, or have freed their shards, get an error") {
  if (world().size() == 1) return;
  check_error([] { Training(in_group(), rank() == 0).backward(); }, {"disagree", "sharded"});
  Training training;
  training.backward();
  if (rank() == 0) check_error([&] { training.layer.bias.grad(); }, {"freed", "all processes"});
  training.sgd.zero_grad();
  training.layer.requires_grad(false);
  training.net->run([](auto&) {});
}

TEST_CASE("a sharded gradient that no other process comes to give has a deadline" *
          doctest::skip()) {
  const mpi::Group group;
  finalize_at_exit();
  Training training({.devices = {device()}, .timeout = Seconds(2), .group = group});
  training.backward();
  if (group.rank() == 0) {
    check_error<DeviceError>([&] { training.layer.bias.grad(); },
                             {"sharded optimizer's gradient", "process 1 did not answer"});
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace lockstep::test::processes::sharded
