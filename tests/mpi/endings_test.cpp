#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "mpi/broken_groups.hpp"
#include "mpi/world.hpp"

// Each of these needs processes of its own, and so is skipped unless launch.sh asks for it.
namespace lockstep::test::processes::endings {

/// The launcher ends the whole job when the first process exits, and reports a failure whatever
/// that one found. So each survivor leaves its verdict in a file, and waits for the others'.
void leave_verdict(const std::string& error, bool is_right) {
  std::ofstream(shared_path((is_right ? "right." : "wrong.") + std::to_string(rank())))
      << error << '\n';
  const auto deadline = detail::deadline_after(Seconds(20));
  for (int other = 0; other <= last_rank(); ++other) {
    while (other != 1 && !std::filesystem::exists(shared_path("right." + std::to_string(other))) &&
           detail::Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

/// Process 1 raises `signal` in the step after a checkpoint, between two collectives.
void lose_a_process(int signal) {
  Twins twins;
  twins.step(0, Rows{{4, 3, 5, 0}});
  save_checkpoint(shared_path("last"), twins.wrapped, twins.sgd);

  DataParallel hasty(net_with_seed(1), in_group(Seconds(rank() == 0 ? 5 : 100)));
  const Batch batch = batch_of(4, 0);
  const auto doomed = [signal, is_victim = rank() == 1](Net& net, const Tensor<double>& images) {
    const Tensor<double> logits = net(images);
    if (is_victim) std::raise(signal);
    return batch_sum(logits);
  };
  const auto start = detail::Clock::now();
  std::string errors;
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      if (attempt == 0) hasty.run(doomed, batch.images);
      save_checkpoint(shared_path("last"), twins.wrapped);
      return leave_verdict("nothing was thrown", false);
    } catch (const DeviceError& error) {
      errors = error.what();
      if (errors.find("process 1 did not answer") == std::string::npos) {
        return leave_verdict(errors, false);
      }
      if (attempt == 0 && errors.find("in batch_sum") == std::string::npos) {
        return leave_verdict(errors, false);
      }
    }
  }
  // All end at the earliest deadline among them.
  leave_verdict(errors, detail::Clock::now() - start < Seconds(50));
}

TEST_CASE("a killed process is named by the deadline" * doctest::skip()) {
  lose_a_process(SIGKILL);
}
TEST_CASE("a stopped process is named by the deadline" * doctest::skip()) {
  lose_a_process(SIGSTOP);
}

TEST_CASE("the last checkpoint of three processes resumes on any number" * doctest::skip()) {
  Twins twins;
  load_checkpoint(shared_path("last"), twins.wrapped, twins.sgd);

  const Batch batch = batch_of(12, 0);
  manual_seed(0);
  loss_of(twins.bare, batch.images, batch.labels).backward();
  clip_grad_norm(twins.bare.parameters(), 0.5);
  twins.bare_sgd.step();
  twins.step(1);
}

TEST_CASE("a message that timed out reaches a late peer whole" * doctest::skip()) {
  using namespace detail::mpi;
  Library::instance().start();
  finalize_at_exit();
  const std::string sent(100'000, 'a');  // Too long for MPI to send ahead of the receive.
  int has_arrived = 0;
  // A peer that has to wait for it hears the alarm and gives up, so this may take several tries.
  for (int tries = 0; tries < 20 && has_arrived == 0; ++tries) {
    const std::shared_ptr<Link> link = Link::open(MPI_COMM_WORLD, patience);
    std::string buffer = sent;
    if (link->rank() == 0) {
      check_error<DeviceError>([&] { link->pass(Channel::data, 1, buffer, nobody, Seconds(0.05)); },
                               {"process 1 did not answer"});
      std::ranges::fill(buffer, 'z');
    }
    MPI_Barrier(MPI_COMM_WORLD);
    try {
      if (link->rank() == 1) CHECK((link->pass(Channel::data, nobody, {}, 0, patience) == sent));
      has_arrived = 1;
    } catch (const DeviceError&) {
      has_arrived = 0;
    }
    MPI_Bcast(&has_arrived, 1, MPI_INT, 1, MPI_COMM_WORLD);
  }
  CHECK(has_arrived == 1);
}

TEST_CASE("without a launcher, the program is a group of one" * doctest::skip()) {
  CHECK(world().size() == 1);
  CHECK(world().devices() == devices("auto"));
  Twins().step(0);
}

TEST_CASE("processes that the launcher did not introduce are refused" * doctest::skip()) {
  setenv("SLURM_STEP_NUM_TASKS", "4", 1);
  check_error([] { const mpi::Group alone; }, {"started 4 processes", "srun --mpi=pmix"});
}

TEST_CASE("MPI that the program started without threads is refused" * doctest::skip()) {
  MPI_Init(nullptr, nullptr);
  check_error([] { const mpi::Group group; }, {"MPI_THREAD_SINGLE", "MPI_THREAD_SERIALIZED"});
  MPI_Finalize();
}

TEST_CASE("MPI that the program started is the program's to end" * doctest::skip()) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  Twins twins;
  twins.step(0);
  MPI_Finalize();
  check_error([&] { group_loss(twins.wrapped, batch_of(splits[0].total(), 0)); },
              {"MPI_Finalize has been called"});
}

TEST_CASE("each process keeps to the GPUs that the scheduler shows it" * doctest::skip()) {
  // The first two processes see GPUs 5 and 2, and the third only 3.
  const char* number = std::getenv("OMPI_COMM_WORLD_RANK");
  REQUIRE(number != nullptr);
  setenv("CUDA_VISIBLE_DEVICES", number[0] == '2' ? "3" : "5,2", 1);
  const mpi::Group group;
  REQUIRE(group.size() == 4);
  if (group.rank() == 3) {
    check_error<DeviceError>([&] { group.devices(); }, {"no GPU is left for process 3"});
  } else {
    CHECK(group.devices() == devices(group.rank() == 1 ? "cuda:1" : "cuda:0"));
  }
}

TEST_CASE("a loader that one process never makes fails by the group's timeout" * doctest::skip()) {
  world();
  finalize_at_exit();
  const mpi::Group hasty({.timeout = Seconds(3)});
  if (rank() == 0) {
    check_error<DeviceError>([&] { data::Loader(std::vector{1, 2}, {.group = hasty}); },
                             {"a Loader of 2", "process 1 did not answer", "(3 s"});
  }
  from_all("the second process waits here");
}

}  // namespace lockstep::test::processes::endings
