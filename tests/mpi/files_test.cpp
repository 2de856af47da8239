#include <filesystem>

#include "mpi/world.hpp"

namespace lockstep::test::processes::files {

struct Numbers {
  std::int64_t size() const { return 13; }
  Tensor<std::int64_t> get(std::int64_t index) const {
    ++*reads;
    return full<std::int64_t>({}, index);
  }
  std::int64_t* reads;
};

TEST_CASE("the loaders of a group read each sample once, in one loader's order") {
  DataParallel net(nn::Linear<double>(1, 1), in_group());
  std::int64_t reads = 0;
  std::int64_t unused = 0;
  manual_seed(4 + rank());
  data::Loader sharded(Numbers{&reads}, {.batch_size = 6, .shuffle = true, .group = world()});
  data::Loader alone(Numbers{&unused}, {.batch_size = 6, .shuffle = true, .seed = 4});
  auto expected = alone.begin();
  std::int64_t own_rows = 0;
  for (const Tensor<std::int64_t>& own : sharded) {
    const auto gather = [](auto&, const Tensor<std::int64_t>& x) { return all_gather(x); };
    CHECK(net.run(gather, own).to_vector() == expected->to_vector());
    own_rows += own.size(0);
    ++expected;
  }
  CHECK((expected == alone.end()));
  // The last batch is one sample, at which the others look for its shape.
  CHECK(reads == own_rows + (rank() == 0 ? 0 : 1));
  CHECK(own_rows <= 2 * ((6 + last_rank()) / world().size()) + 1);
}

TEST_CASE("loaders that differ between processes are refused") {
  std::int64_t reads = 0;
  check_error([&] { data::Loader(Numbers{&reads}, {.batch_size = 6 + rank(), .group = world()}); },
              {"batches of 6", "batches of 7"});
}

TEST_CASE("a float file that one process has loaded starts the master weights of all") {
  nn::Linear<bfloat16> model(1, 1, {.bias = false});
  if (rank() == 0) {
    write_safetensors(shared_path("fine"), {{"weight", full({1, 1}, 2 + 7 * 0x1p-10)}});
    load(shared_path("fine"), model);
  }
  DataParallel net(model, in_group());
  optim::SGD sgd(net.parameters(), {.lr = 2 * 0x1p-10 / world().size()});
  net.run([](auto& m, const auto& x) { return batch_sum(-m(x)); }, ones<bfloat16>({1, 1}))
      .backward();
  sgd.step();
  // Only from the file's value does the step pass the midpoint between two values of bfloat16.
  for (std::size_t index = 0; index < net.devices().size(); ++index) {
    CHECK(static_cast<float>(net.replica(index).weight.item()) == 2 + 0x1p-6F);
  }
}

TEST_CASE("a NaN in one process leaves the running statistics of all as they were") {
  for (const bool per_process : {false, true}) {
    DataParallel net(nn::BatchNorm1d<double>(1, {.per_process = per_process}), in_group());
    optim::SGD sgd(net.parameters(), {.skip_nonfinite = true});
    const auto x = tensor<double>({1, rank() == last_rank() ? std::nan("") : 2.0}, {2, 1});
    net.run([](auto& m, const auto& rows) { return batch_sum(m(rows)); }, x).backward();
    CHECK_FALSE(sgd.step());
    for (std::size_t index = 0; index < net.devices().size(); ++index) {
      CHECK(net.replica(index).running_mean.item() == 0);
      CHECK(net.replica(index).running_var.item() == 1);
      CHECK(net.replica(index).num_batches_tracked.item() == 0);
    }
  }
}

TEST_CASE("the first process writes a checkpoint, which resumes in a group or without one") {
  const std::string path = shared_path("resume.safetensors");
  Twins twins;
  twins.step(0);
  save_checkpoint(path, twins.wrapped, twins.sgd, rank());

  Twins resumed;
  int writer = -1;
  load_checkpoint(path, resumed.wrapped, resumed.sgd, writer);
  load_checkpoint(path, resumed.bare, resumed.bare_sgd);
  CHECK(writer == 0);
  resumed.step(1);
  twins.step(1);
  check_same_state(resumed.wrapped, twins.bare);

  const std::string own = shared_path("weights" + std::to_string(rank()));
  save(own, twins.wrapped);
  CHECK(std::filesystem::exists(own) == (rank() == 0));
  Twins loaded;
  load(shared_path("weights0"), loaded.wrapped);
  check_same_state(loaded.wrapped, twins.bare);
}

TEST_CASE("all processes learn that a save failed") {
  Twins twins;
  check_error<CheckpointError>([&] { save_checkpoint(shared_path("no/folder"), twins.wrapped); },
                               {"save_checkpoint", "no/folder", "No such file"});
  check_error<CheckpointError>([&] { save(shared_path("no/folder"), twins.wrapped); },
                               {"No such file"});
  twins.step(0);
}

TEST_CASE("a file that one process cannot read, or reads differently, changes none") {
  Twins saved;
  saved.step(5);
  save_checkpoint(shared_path("old"), saved.wrapped, saved.sgd, 1);
  saved.step(6);
  save_checkpoint(shared_path("new"), saved.wrapped, saved.sgd, 2);

  Twins twins;
  int number = 0;
  const auto load_with = [&](const char* odd_name) {
    const std::string path = shared_path(rank() == last_rank() ? odd_name : "new");
    load_checkpoint(path, twins.wrapped, twins.sgd, number);
  };
  check_error<CheckpointError>([&] { load_with("absent"); }, {"No such file"});
  check_error<CheckpointError>([&] { load_with("old"); }, {"different files"});
  CHECK(number == 0);
  twins.step(0);
}

TEST_CASE("a save on the first process alone is an error, and no hang") {
  Twins twins;
  const auto go_on = [&] {
    if (rank() == 0) return save(shared_path("alone"), twins.wrapped);
    group_loss(twins.wrapped, batch_of(splits[0].total(), 0));
  };
  check_error(go_on, {"process 0 reached save", "all must make the same calls"});
}

}  // namespace lockstep::test::processes::files
