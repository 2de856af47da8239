#include <set>

#include "io/format_1.hpp"
#include "mpi/world.hpp"

namespace lockstep::test::processes::random_streams {

std::string draw() { return bits_of(randn<double>({4})); }

std::size_t distinct_among_all(const std::string& own) {
  const std::vector<std::string> all = from_all(own);
  return std::set(all.begin(), all.end()).size();
}

DataParallel<nn::Linear<double>> layer_in(const mpi::Group& group) {
  return DataParallel(nn::Linear<double>(1, 1),
                      {.devices = own_devices(), .timeout = patience, .group = group});
}

/// Calls `work` with a group of the first `count` processes, on those.
void among_first(int count, const auto& work) {
  const bool is_member = rank() < count;
  MPI_Comm members = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, is_member ? 0 : MPI_UNDEFINED, rank(), &members);
  if (is_member) {
    work(mpi::Group(members, {.timeout = patience}));
    MPI_Comm_free(&members);
  }
  from_all("done");
}

TEST_CASE(
    "each process draws noise of its own, and a resumed run has the bits of the unbroken one") {
  const std::string path = shared_path("streams");
  const Batch batch = batch_of(splits[0].total(), 0);
  const auto step = [&](Twins& run) {
    const Tensor<double> images = splits[0].own(batch.images);
    for (int extra = 0; extra < rank(); ++extra) draw();  // The counts of draws differ too.
    run.sgd.zero_grad();
    run.wrapped.run(&loss_of, images + randn_like(images), splits[0].own(batch.labels)).backward();
    run.sgd.step();
    return bits_of(run.wrapped.module().head.weight) + draw();
  };
  Twins unbroken;
  manual_seed(10 + rank());
  CHECK(distinct_among_all(draw()) == world().size());
  step(unbroken);
  save_checkpoint(path, unbroken.wrapped, unbroken.sgd);
  const std::string expected = step(unbroken);

  Twins resumed;
  manual_seed(0);
  load_checkpoint(path, resumed.wrapped, resumed.sgd);
  CHECK((step(resumed) == expected));
}

TEST_CASE("on fewer processes, each that remains resumes its own stream") {
  const std::string path = shared_path("fewer");
  auto all = layer_in(world());
  manual_seed(20 + rank());
  draw();
  save_checkpoint(path, all);
  const std::string expected = draw();
  among_first(last_rank(), [&](const mpi::Group& group) {
    auto some = layer_in(group);
    load_checkpoint(path, some);
    CHECK((draw() == expected));
  });
}

TEST_CASE("on more processes, a new one gets a stream of its own if the others have theirs") {
  const std::string path = shared_path("more");
  for (const int saving : std::set{1, last_rank()}) {
    for (const int spacing : {0, 1}) {
      INFO(saving, " processes save, with seeds ", spacing, " apart");
      const auto start = [&] { manual_seed(30 + spacing * rank()); };
      start();
      const std::string first_draw = draw();
      std::string expected;
      among_first(saving, [&](const mpi::Group& group) {
        start();
        auto some = layer_in(group);
        save_checkpoint(path, some);
        expected = draw();
      });
      auto all = layer_in(world());
      const auto resume = [&] {
        start();
        load_checkpoint(path, all);
        return draw();
      };
      const std::string next = resume();
      if (rank() < saving) CHECK((next == expected));
      CHECK(distinct_among_all(next) == (spacing == 0 ? 1 : world().size()));
      CHECK((next != first_draw));
      CHECK((resume() == next));
    }
  }
}

TEST_CASE("a file that holds only the first process's random state gives that to all") {
  DataParallel net(Format1Run().net, in_group());
  manual_seed(rank());
  load_checkpoint(LOCKSTEP_TEST_DIR "/io/format_1.safetensors", net);
  CHECK(detail::random_state().seed == 42);
  CHECK(detail::random_state().count == 3);
}

TEST_CASE("new loaders for each epoch follow the first process's, whatever another makes alone") {
  const std::vector<std::int64_t> samples = arange<std::int64_t>(24).to_vector();
  const auto first_batch = [&](const data::Shard& group) {
    return data::Loader(samples, {.batch_size = 24, .shuffle = true, .group = group})
        .begin()
        ->clone();
  };
  manual_seed(40);
  const std::array expected{first_batch({}), first_batch({}), first_batch({})};
  CHECK(expected[0].to_vector() != expected[1].to_vector());
  manual_seed(40 + rank());
  const std::int64_t rows = 24 / world().size();
  for (const Tensor<std::int64_t>& whole : expected) {
    CHECK(first_batch(world()).to_vector() == narrow(whole, 0, rank() * rows, rows).to_vector());
    if (rank() == 1) first_batch({});
  }
}

}  // namespace lockstep::test::processes::random_streams
