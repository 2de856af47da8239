#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <set>
#include <vector>

#include "data/files.hpp"
#include "data/samples.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace lockstep::test::subsets {

using namespace data_samples;
using data::Subset;
using data::WeightedRandomSampler;
using indexing::Slice;

Indices contents(const auto& dataset) {
  Indices all;
  for (std::int64_t i = 0; i < dataset.size(); ++i) all.push_back(dataset.get(i));
  return all;
}

TEST_CASE("a subset takes a list, a vector, a tensor or a slice") {
  const Numbers ten{10};
  CHECK(contents(Subset(ten, {3, -1, 3})) == Indices{3, 9, 3});
  CHECK(contents(Subset(ten, std::vector<int>{4, 2})) == Indices{4, 2});
  CHECK(Subset(ten, tensor<std::int64_t>({7, 0})).indices() == Indices{7, 0});
  CHECK(contents(Subset(ten, Slice(-8, 99, 3))) == Indices{2, 5, 8});
  CHECK(contents(Subset(Subset(ten, Slice(5)), {0, 4})) == Indices{5, 9});
  CHECK(Subset(ten, Slice(7, 2)).size() == 0);
  check_error([&] { Subset(ten, {10}).size(); }, {"index 10", "10 samples"});
  check_error([&] { Subset(ten, {1}).get(1); }, {"no sample 1 among 1"});
  check_error([&] { Subset(ten, Slice(0, 5, 0)).size(); }, {"step is 0"});
  check_error<ShapeError>([&] { Subset(ten, zeros<std::int64_t>({2, 1})).size(); }, {"[2, 1]"});
}

TEST_CASE("random_split deals every sample once, by its seed or by the generator") {
  const auto [a, b, c] = data::random_split(Numbers{11}, {0.3, 0.3, 0.4}, {.seed = 1});
  CHECK(Indices{a.size(), b.size(), c.size()} == Indices{4, 3, 4});
  Indices all = joined({contents(a), contents(b), contents(c)});
  CHECK(all != up_to(11));
  CHECK(contents(data::random_split(Numbers{11}, std::vector{11}, {.seed = 1})[0]) == all);
  std::ranges::sort(all);
  CHECK(all == up_to(11));

  const auto drawn = [] { return contents(data::random_split(Numbers{20}, {15, 5U})[0]); };
  manual_seed(3);
  const Indices first = drawn();
  CHECK(drawn() != first);
  manual_seed(3);
  CHECK(drawn() == first);
  for (const std::vector<double>& bad :
       std::vector<std::vector<double>>{{}, {8, 3}, {8, 1}, {0.5, 0.4}, {1.5, -0.5}, {9.5, 0.5}}) {
    check_error([&] { data::random_split(Numbers{10}, bad); }, {"random_split", "10 samples"});
  }
}

/// Its batch is the sum of its samples.
struct Summed : Numbers {
  std::int64_t collate(const Indices& samples) const {
    return std::accumulate(samples.begin(), samples.end(), std::int64_t{0});
  }
};

TEST_CASE("data sets join end to end and side by side, and keep their own collate") {
  const data::ConcatDataset mixed(Numbers{2}, Numbers{0}, Subset(Numbers{9}, {8}), Indices{5, 6});
  CHECK(contents(mixed) == Indices{0, 1, 8, 5, 6});
  CHECK(mixed.cumulative_sizes() == Indices{2, 2, 3, 5});
  CHECK(contents(data::ConcatDataset(std::vector<Numbers>{{1}, {2}})) == Indices{0, 0, 1});
  CHECK(contents(data::ConcatDataset({Numbers{2}, Numbers{1}})) == Indices{0, 1, 0});
  check_error([&] { mixed.get(5); }, {"no sample 5 among 5"});
  check_error([] { data::ConcatDataset(std::vector<Numbers>{}).size(); }, {"empty"});

  const data::ConcatDataset own(Subset(Summed{{10}}, {9, 7}), Numbers{3});
  CHECK(*data::Loader(own, {.batch_size = 5}).begin() == 9 + 7 + 0 + 1 + 2);

  const data::StackDataset pairs(Numbers{2}, Indices{5, 6});
  CHECK(pairs.get(1) == std::tuple<std::int64_t, std::int64_t>(1, 6));
  check_error([] { data::StackDataset(Numbers{2}, Indices{5}).size(); }, {"2 and 1 samples"});
}

TEST_CASE("a sampler draws in proportion to its weights") {
  // A count of 8,000 draws has a standard deviation of at most 45.
  const Indices draws = joined(first_epoch(
      {4}, {.batch_size = 999, .seed = 1, .sampler = WeightedRandomSampler({0, 1, 0, 3}, 8000)}));
  CHECK(std::abs(std::ranges::count(draws, 1) - 2000) < 200);
  CHECK(std::ranges::count(draws, 1) + std::ranges::count(draws, 3) == 8000);

  // Without replacement, sample 3 is first in 5/8 of the epochs, and then 0 is second in 1/3.
  const WeightedRandomSampler distinct({1, 0, 2, 5}, 3, {.replacement = false});
  data::Loader loader(Numbers{4}, {.batch_size = 3, .seed = 1, .sampler = distinct});
  int found = 0;
  while (loader.epoch() < 960) {
    const Indices order = epoch_of(loader).at(0);
    REQUIRE(std::ranges::is_permutation(order, Indices{0, 2, 3}));
    if (order == Indices{3, 0, 2}) ++found;
  }
  CHECK(std::abs(found - 200) < 55);
}

TEST_CASE("a sampler refuses weights that make no sense") {
  check_error([] { WeightedRandomSampler({1, -2}, 1).size(); }, {"weight 1 is -2"});
  check_error([] { WeightedRandomSampler({NAN}, 1).size(); }, {"weight 0", "finite"});
  check_error([] { WeightedRandomSampler(zeros<double>({2}), 1).size(); }, {"none of the 2"});
  check_error([] { WeightedRandomSampler(std::vector{1}, 0).size(); }, {"num_samples is 0"});
  check_error([] { WeightedRandomSampler({1, 0}, 2, {.replacement = false}).size(); }, {"only 1"});
  const WeightedRandomSampler two({1, 2}, 5);
  check_error([&] { first_epoch({3}, {.sampler = two}); }, {"2 weights", "3 samples"});
  check_error([&] { first_epoch({2}, {.shuffle = true, .sampler = two}); }, {"leave out shuffle"});
}

TEST_CASE("a sampler's draws and their noise are the same for any workers, processes and resume") {
  const Numbers noisy{8, with_noise};
  for (const bool replacement : {true, false}) {
    const WeightedRandomSampler sampler({9, 1, 1, 1, 1, 1, 1, 1}, replacement ? 13 : 7,
                                        {.replacement = replacement});
    data::Loader whole(noisy, {.batch_size = 5, .seed = 2, .sampler = sampler});
    const Indices expected = joined(epoch_of(whole));
    CHECK(whole.size() == (replacement ? 3 : 2));
    CHECK(std::ssize(std::set(expected.begin(), expected.end())) == sampler.size());
    CHECK(joined(epoch_of(whole)) != expected);
    whole.seek({0, 0});
    Batches parts{whole.begin()->to_vector()};
    for (int rank = 0; rank < 3; ++rank) {
      data::Loader resumed(noisy,
                           {.batch_size = 8, .workers = 2, .group = {rank, 3}, .sampler = sampler});
      resumed.load_state_dict(whole.state_dict());
      parts.push_back(epoch_of(resumed).at(0));
    }
    CHECK(joined(parts) == expected);
  }
}

TEST_CASE("a state is refused by another split or sampler, and one without fingerprints loads") {
  const auto loader_of = [](std::uint64_t seed, double weight) {
    const auto part = data::random_split(Numbers{20}, {2, 18}, {.seed = seed})[0];
    return data::Loader(data::transform(part, with_noise),
                        {.sampler = WeightedRandomSampler({1, weight}, 6)});
  };
  auto saved = loader_of(1, 2);
  for (const std::int64_t samples : {0, 5}) {
    saved.seek({3, samples});
    const State state = saved.state_dict();
    loader_of(1, 2).load_state_dict(state);
    check_error<CheckpointError>([&] { loader_of(2, 2).load_state_dict(state); },
                                 {"another split", "seek({3, 0})"});
    check_error<CheckpointError>([&] { loader_of(1, 3).load_state_dict(state); }, {"weights"});
  }
  State old;
  old.set("seed", 1).set("shuffle", false).set("size", 2).set("epoch", 4).set("samples", 1);
  check_error<CheckpointError>([&] { saved.load_state_dict(old); }, {"another sampler"});
  decltype(saved) plain(saved.dataset());
  plain.load_state_dict(old);
  CHECK(plain.position() == data::Position{4, 1});
}

TEST_CASE("training on a weighted split resumes on another number of devices") {
  const data_files::Folder folder;
  const auto run = [&](int count, std::int64_t steps, bool resumes) {
    manual_seed(1);
    const data::TensorDataset rows(randn<double>({9, 2}));
    const auto jitter = [](const Tensor<double>& x) { return x + rand_like(x); };
    data::Loader loader(data::transform(data::random_split(rows, {3, 6})[0], jitter),
                        {.batch_size = 4, .sampler = WeightedRandomSampler({1, 2, 3}, 10)});
    DataParallel net(nn::Linear<double>(2, 1), {.devices = replicas(count)});
    optim::SGD sgd(net.parameters(), {.lr = 0.1});
    if (resumes) load_checkpoint(folder.path / "run", net, loader);
    for (auto [x] : loader) {
      sgd.zero_grad();
      net.run([](auto& m, auto inputs) { return batch_mean(exp(m(inputs))); }, x).backward();
      sgd.step();
      if (--steps == 0) break;
    }
    save_checkpoint(folder.path / "run", net, loader);
    return net.module().weight.to("cpu");
  };
  const Tensor<double> unbroken = run(1, 3, false);
  CHECK(max(abs(run(2, 1, false) - unbroken)).item() > 1e-3);
  CHECK(max(abs(run(3, 2, true) - unbroken)).item() < 1e-12);
}

TEST_CASE("a very long shuffle is computed, unless the saved run had a list") {
  for (const std::uint64_t size : {1, 2, 5, 64, 65, 1000}) {
    Indices order;
    for (std::uint64_t i = 0; i < size; ++i)
      order.push_back(detail::permuted_index(i, size, {7, 8}));
    CHECK(std::ranges::is_permutation(order, up_to(std::ssize(order))));
  }
  const Numbers many{std::int64_t{1} << 40};
  data::Loader loader(many, {.batch_size = 4000, .shuffle = true, .seed = 1});
  const Indices batch = loader.begin()->to_vector();
  // Each pair of quarters should follow one another 250 times, with a deviation of about 16.
  int pairs[16] = {};
  for (std::size_t i = 1; i < batch.size(); ++i)
    ++pairs[(batch[i - 1] >> 38) * 4 + (batch[i] >> 38)];
  for (const int count : pairs) CHECK(std::abs(count - 250) < 75);
  CHECK(loader.begin()->to_vector() != batch);

  CHECK(loader.state_dict().contains("computed_order"));
  State old;
  old.set("seed", 1)
      .set("shuffle", true)
      .set("size", many.size())
      .set("epoch", 0)
      .set("samples", 1);
  loader.load_state_dict(old);
  CHECK_FALSE(loader.state_dict().contains("computed_order"));
}

}  // namespace lockstep::test::subsets
