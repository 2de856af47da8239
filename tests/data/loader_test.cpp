#include <doctest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "data/samples.hpp"
#include "support/errors.hpp"
#include "support/warnings.hpp"

namespace lockstep::test::loader_order {

using namespace data_samples;

static_assert(std::input_iterator<data::Loader<Numbers>::Iterator>);
static_assert(Stateful<data::Loader<Numbers>>);

TEST_CASE("the last batch is short, unless drop_last leaves it out") {
  CHECK(first_epoch({5}, {.batch_size = 2}) == Batches{{0, 1}, {2, 3}, {4}});
  CHECK(first_epoch({5}, {.batch_size = 2, .drop_last = true}) == Batches{{0, 1}, {2, 3}});
  CHECK(first_epoch({2}, {.batch_size = 9}) == Batches{{0, 1}});
  CHECK(first_epoch({2}, {.batch_size = 9, .drop_last = true, .workers = 2}).empty());
  CHECK(first_epoch({0}, {.shuffle = true, .workers = 2}).empty());
  CHECK(data::Loader(Numbers{5}, {.batch_size = 2}).size() == 3);
  CHECK(data::Loader(Numbers{5}, {.batch_size = 2, .drop_last = true}).size() == 2);
}

TEST_CASE("each epoch has a new and complete order, which a seed repeats with any workers") {
  const auto two_epochs = [](int seed, int workers) {
    data::Loader loader(Numbers{23},
                        {.batch_size = 4, .shuffle = true, .seed = seed, .workers = workers});
    return Batches{joined(epoch_of(loader)), joined(epoch_of(loader))};
  };
  const Batches orders = two_epochs(1, 0);
  CHECK(orders[0] != orders[1]);
  CHECK(orders[0] != up_to(23));
  for (const Indices& order : orders) CHECK(std::ranges::is_permutation(order, up_to(23)));
  for (const int workers : {0, 1, 3, 8}) CHECK(two_epochs(1, workers) == orders);
  CHECK(two_epochs(2, 0)[0] != orders[0]);
  CHECK(two_epochs(2, 0)[0] != orders[1]);
}

TEST_CASE("every order is as likely as any other") {
  data::Loader loader(Numbers{3}, {.batch_size = 3, .shuffle = true, .seed = 0});
  std::map<Indices, int> counts;
  for (int epoch = 0; epoch < 1200; ++epoch) ++counts[epoch_of(loader).front()];
  CHECK(counts.size() == 6);
  // Each count has mean 200 and deviation 12.9.
  for (const auto& entry : counts) CHECK(std::abs(entry.second - 200) < 45);
}

TEST_CASE("without a seed of its own, a loader takes that of manual_seed") {
  manual_seed(7);
  CHECK(first_epoch({20}, {.shuffle = true}) == first_epoch({20}, {.shuffle = true, .seed = 7}));
}

TEST_CASE(
    "the order for a seed is that of a plain Fisher-Yates shuffle, which saved runs rely on") {
  for (const std::int64_t size : {1, 2, 32, 33, 34, 65, 1000, 1'100'000}) {
    constexpr std::uint64_t seed = 9;
    constexpr std::uint64_t stream = ~std::uint64_t{8};  // That of the third epoch's order.
    Indices expected = up_to(size);
    for (std::size_t count = expected.size(); count > 1; --count) {
      std::swap(expected[count - 1], expected[detail::philox(seed, count, stream).low % count]);
    }
    const detail::EpochPlan plan({.batch_size = size, .shuffle = true, .seed = seed}, size, {2, 0});
    CHECK((plan.local_batch(0) == expected));
    if (size > 1000) continue;
    // This is the form for 2^32 samples and more.
    CHECK(detail::shuffled_indices<std::int64_t>(expected.size(), seed, stream) == expected);
  }
}

TEST_CASE("samples in order need no list of their indices") {
  constexpr std::int64_t size = std::int64_t{1} << 50;
  data::Loader loader(Numbers{size}, {.batch_size = 4});
  loader.seek({0, size - 2});
  CHECK(epoch_of(loader) == Batches{{size - 2, size - 1}});
}

TEST_CASE("a loop that is left early ends its epoch") {
  const data::LoaderOptions options{.batch_size = 3, .shuffle = true, .seed = 4, .workers = 2};
  data::Loader whole(Numbers{30}, options);
  data::Loader left(Numbers{30}, options);
  epoch_of(whole);
  {
    const auto loop = left.begin();
    CHECK(loop->numel() == 3);
    CHECK(left.epoch() == 0);
    CHECK(left.batches_left() == 9);
  }
  CHECK(left.position() == data::Position{0, 3});
  CHECK(left.epoch() == 1);
  CHECK(left.batches_left() == 10);
  CHECK(epoch_of(left) == epoch_of(whole));
  CHECK(left.position() == data::Position{2, 0});
}

TEST_CASE("a loop inside a loop over one loader gets whole epochs, and is warned of") {
  data::Loader loader(Numbers{6}, {.batch_size = 2});
  Indices outer;
  const std::string warnings = warnings_from([&] {
    for (const auto& batch : loader) {
      CHECK(loader.position() == data::Position{0, std::ssize(outer) + 2});
      for (const std::int64_t index : batch.to_vector()) outer.push_back(index);
      CHECK(joined(epoch_of(loader)) == up_to(6));
    }
  });
  CHECK(outer == up_to(6));
  CHECK(loader.position() == data::Position{1, 0});
  CHECK(warnings.find("a loader of its own") != std::string::npos);
}

TEST_CASE("loading another position in a loop's body ends the loop, and the next starts there") {
  data::Loader loader(Numbers{8}, {.batch_size = 2, .workers = 1});
  State saved;
  Indices firsts;
  for (const auto& batch : loader) {
    firsts.push_back(batch.to_vector().front());
    if (firsts.size() == 1) saved = loader.state_dict();
    // The first load changes nothing.
    if (firsts.size() != 2) loader.load_state_dict(saved);
  }
  CHECK(firsts == Indices{0, 2, 4});
  CHECK(joined(epoch_of(loader)) == Indices{2, 3, 4, 5, 6, 7});
  CHECK(loader.position() == data::Position{1, 0});
}

TEST_CASE("seek in a loop's body changes what is saved there, and the loop goes on") {
  data::Loader loader(Numbers{3});
  Indices seen;
  for (const auto& batch : loader) {
    seen.push_back(batch.item());
    loader.seek({0, 0});
    CHECK(loader.state_dict().get<int>("samples") == 0);
  }
  CHECK(seen == up_to(3));
  CHECK(loader.epoch() == 1);
}

TEST_CASE("a sample's random numbers depend on the seed, the epoch and its index alone") {
  const Numbers noisy{12, with_noise};
  manual_seed(3);
  const double first_draw = rand<double>({}).item();
  manual_seed(3);
  data::Loader loader(noisy, {.batch_size = 12, .seed = 1});
  const Indices expected = epoch_of(loader).front();
  CHECK(epoch_of(loader).front() != expected);
  std::set<std::int64_t> noises;
  for (const std::int64_t value : expected) noises.insert(value % 1000);
  CHECK(noises.size() > 9);
  for (const int workers : {0, 1, 4}) {
    Indices values = joined(
        first_epoch(noisy, {.batch_size = 5, .shuffle = true, .seed = 1, .workers = workers}));
    std::ranges::sort(values);
    CHECK(values == expected);
  }
  CHECK(rand<double>({}).item() == first_draw);
}

TEST_CASE("processes read their own rows of each batch, with none padded in or dropped") {
  const Numbers noisy{11, with_noise};
  data::LoaderOptions options{.batch_size = 5, .shuffle = true, .seed = 2};
  const Batches whole = first_epoch(noisy, options);
  const std::vector<Indices> rows_by_rank{{2, 2, 1}, {2, 2, 0}, {1, 1, 0}};
  Batches together(3);
  for (int rank = 0; rank < 3; ++rank) {
    options.group = {rank, 3};
    const Batches own = first_epoch(noisy, options);
    REQUIRE(own.size() == 3);
    for (std::size_t batch = 0; batch < 3; ++batch) {
      CHECK(std::ssize(own[batch]) == rows_by_rank[rank][batch]);
      together[batch] = joined({together[batch], own[batch]});
    }
  }
  CHECK(together == whole);

  Indices read;
  const Numbers watched{8, [&](std::int64_t index) { return read.emplace_back(index); }};
  first_epoch(watched, {.batch_size = 4, .group = {1, 2}});
  CHECK(read == Indices{2, 3, 6, 7});
}

/// The second of two processes. Its earliest message stands for what the first process says.
struct SecondProcess final : detail::ProcessGroupImpl {
  int rank() const override { return 1; }
  int size() const override { return 2; }
  Seconds timeout() const override { return Seconds(7); }
  std::vector<std::string> exchange(const std::string& message, Seconds timeout) override {
    deadline = timeout;
    if (first_said.empty()) first_said = message;
    return {first_said, message};
  }
  std::unique_ptr<detail::Communicator> connect(std::span<const Device> /*devices*/,
                                                Seconds /*timeout*/) override {
    return nullptr;
  }

  std::string first_said;
  Seconds deadline{};
};

TEST_CASE("a loader waits for its group by the group's timeout, unless it has one of its own") {
  const auto process = std::make_shared<SecondProcess>();
  first_epoch({4}, {.group = ProcessGroup(process)});
  CHECK(process->deadline == Seconds(7));
  first_epoch({4}, {.group = ProcessGroup(process), .timeout = Seconds(30)});
  CHECK(process->deadline == Seconds(30));
}

TEST_CASE("a group's loaders take the first process's seed, and must agree on the rest") {
  const ProcessGroup group(std::make_shared<SecondProcess>());
  const auto rows = [&](std::int64_t samples, int seed) {
    return first_epoch({samples}, {.batch_size = 4, .shuffle = true, .seed = seed, .group = group});
  };
  const Batches expected =
      first_epoch({12}, {.batch_size = 4, .shuffle = true, .seed = 1, .group = {1, 2}});
  CHECK(rows(12, 1) == expected);
  CHECK(rows(12, 2) == expected);
  check_error([&] { rows(13, 1); }, {"process 0", "12 shuffled", "process 1", "13 shuffled"});
}

TEST_CASE("a loader resumes at any batch with the samples and draws of the unbroken run") {
  const Numbers noisy{10, with_noise};
  data::Loader unbroken(noisy, {.batch_size = 4, .shuffle = true, .seed = 5, .workers = 2});
  Batches batches;
  std::vector<std::pair<State, std::ptrdiff_t>> states;
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const auto& batch : unbroken) {
      batches.push_back(batch.to_vector());
      states.emplace_back(unbroken.state_dict(), std::ssize(batches));
    }
    states.emplace_back(unbroken.state_dict(), std::ssize(batches));
  }
  for (const auto& [state, done] : states) {
    for (const std::int64_t batch_size : {4, 3}) {
      data::Loader resumed(noisy, {.batch_size = batch_size, .shuffle = true, .seed = 99});
      resumed.load_state_dict(state);
      Batches rest;
      while (resumed.epoch() < 3) std::ranges::copy(epoch_of(resumed), std::back_inserter(rest));
      const Batches expected(batches.begin() + done, batches.end());
      CHECK(joined(rest) == joined(expected));
      if (batch_size == 4) CHECK(rest == expected);
    }
  }
}

TEST_CASE("the middle of an epoch is not resumed on other data, but its end is") {
  data::Loader saved(Numbers{10}, {.batch_size = 4, .shuffle = true, .seed = 1});
  saved.begin();
  data::Loader larger(Numbers{12}, {.shuffle = true, .seed = 2});
  data::Loader ordered(Numbers{10});
  check_error<CheckpointError>([&] { larger.load_state_dict(saved.state_dict()); },
                               {"10 shuffled samples", "12 shuffled samples"});
  check_error<CheckpointError>([&] { ordered.load_state_dict(saved.state_dict()); }, {"in order"});
  check_error<CheckpointError>(
      [&] { larger.load_state_dict(larger.state_dict().set("epoch", -1)); }, {"epoch -1"});
  CHECK(larger.options().seed == 2U);
  epoch_of(saved);
  larger.load_state_dict(saved.state_dict());
  CHECK(larger.position() == data::Position{2, 0});
}

TEST_CASE("a data set is copied, unless it is shared or cannot be") {
  Numbers numbers{3};
  CHECK(&data::Loader(numbers).dataset() != &numbers);
  CHECK(&data::Loader(std::ref(numbers)).dataset() == &numbers);
  const auto shared = std::make_shared<Numbers>(numbers);
  CHECK(&data::Loader(shared).dataset() == shared.get());
  struct Unique : Numbers {
    std::unique_ptr<int> handle;
  } unique;
  CHECK(&data::Loader(unique).dataset() == &unique);
}

TEST_CASE("a loader refuses options that make no sense") {
  check_error([] { first_epoch({4}, {.batch_size = 0}); }, {"batch_size is 0"});
  check_error([] { first_epoch({4}, {.workers = -1}); }, {"workers is -1"});
  check_error([] { first_epoch({4}, {.group = {2, 2}}); }, {"group of 2", "rank 2"});
  check_error([] { first_epoch({4}, {.prefetch = 0}); }, {"prefetch is 0"});
  check_error([] { first_epoch({4}, {.timeout = Seconds(0)}); }, {"timeout"});
  check_error([] { data::Loader(Numbers{4}).seek({0, 5}); }, {"sample 5", "4 samples"});
  check_error([] { *data::Loader(Numbers{0}).begin(); }, {"no more batches"});
}

}  // namespace lockstep::test::loader_order
